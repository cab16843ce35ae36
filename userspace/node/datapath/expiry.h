/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Flows that end by themselves. The stored bundle stays whole, and the kernel gets it without those that have ended. */
#ifndef HOPPER_EXPIRY_H
#define HOPPER_EXPIRY_H

#include "datapath/node.h"

/* How many of a bundle's expiry records are due at the domain's time `now`. */
u32 expiry_count(struct hopper_records settings, u64 now);
/* node_load(), with no key for a flow that has ended, and with that flow revoked at its receiver. */
int expiry_load(const struct store *store, const struct held *held, const struct load *load);

#endif
