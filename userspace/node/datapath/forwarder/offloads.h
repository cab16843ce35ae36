/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Receive offloads that change frames before the verifier sees them. */
#ifndef HOPPER_OFFLOADS_H
#define HOPPER_OFFLOADS_H

#include "datapath/forwarder/cards.h"

enum offload { OFFLOAD_LRO, OFFLOAD_GRO, OFFLOAD_VLAN, OFFLOAD_OUTER_VLAN, OFFLOADS };

extern const char *const offload_names[OFFLOADS];

static inline bool offload_merges(enum offload offload)
{
	return offload == OFFLOAD_LRO || offload == OFFLOAD_GRO;
}

bool offload_is_on(const char *interface, enum offload offload);
/* The driver does not let it be changed. */
bool offload_is_fixed(const char *interface, enum offload offload);
/* Whether a change would now restart a port that is in use. */
bool offload_restarts(const struct link *link, const struct card *card, enum offload offload);

/* These return null, or the name of one that stays on and does harm, as ethtool has it. */
const char *offloads_stop_merging(const struct link *link);
/* Where that cannot be turned off, or not without a restart, a filter makes up for it while the forwarder enforces. */
const char *offloads_stop_stripping(const struct link *link, const struct card *card, bool enforces);

#endif
