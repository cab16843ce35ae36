/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A router or bridge: a bundle's root keys in the XDP object's maps. */
#ifndef HOPPER_FORWARDER_H
#define HOPPER_FORWARDER_H

#include "datapath/forwarder/xdp.h"

enum { NO_KEYS = -1 };

/* Returns 1 with the summary of the bundle in force, or 0 if there is none. */
int forwarder_summary(const struct xdp *xdp, struct hopper_summary *summary);
/* Adds to `totals`, by verdict. */
int forwarder_counters(const struct xdp *xdp, u64 *totals, u64 *would_drop);
/* Returns a map that holds the bundle and that no packet sees yet. */
int forwarder_prepare(const struct hopper_bundle *bundle);
/* Points one router map at a prepared map. Returns once every packet that began before has ended. */
int forwarder_point(int router, int prepared);
/* Puts a prepared map, or NO_KEYS, in force, and wipes what was. */
int forwarder_swap(const struct xdp *xdp, int prepared);

#endif
