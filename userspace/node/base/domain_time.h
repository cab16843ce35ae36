/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The controller's time, in milliseconds, as far as a node can tell: what it was last told, plus how long the node has
 * run since. The node's own time of day plays no part.
 */
#ifndef HOPPER_DOMAIN_TIME_H
#define HOPPER_DOMAIN_TIME_H

#include "base/state.h"

struct domain_time {
	u64 now; /* 0 if the node has never been told */
	u64 issued; /* of the newest bundle that told it */
	u64 serial; /* of that bundle */
};

struct domain_time domain_time_read(const struct store *store, const struct hopper_summary *owner);
/* If the disk fails, this process still remembers it. */
void domain_time_write(const struct store *store, const struct hopper_summary *owner, const struct domain_time *time);
/* Takes in when a bundle was written. */
void domain_time_learn(struct domain_time *time, u64 issued, u64 serial, bool forced);

#endif
