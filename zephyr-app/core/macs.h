/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Checking tags, with a cache of the keys of flows that have verified. */
#ifndef HOPPER_MACS_H
#define HOPPER_MACS_H

#include "node.h"

/*
 * Checks the packet in the node's frame. A share with no keys stands for the epoch's root keys,
 * which check only MACs. A receiver also checks the seal, decrypts, and looks for a revocation.
 */
enum hopper_verdict hopper_check_tag(const struct hopper_epoch *epoch,
				     const struct hopper_share *share,
				     struct hopper_packet *packet);

void hopper_forget_flow_keys(void);

#endif
