/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperctl join and hopperctl fingerprint. */
#ifndef HOPPER_CTL_JOIN_H
#define HOPPER_CTL_JOIN_H

#include "base/state.h"

/* What is null stays as the last join has stored it. */
struct join_wish {
	const char *state;
	const char *controller;
	const char *certificate;
	const char *key;
	u32 seconds; /* or 0 to wait with no limit */
	bool new_key;
	bool force;
};

/* Leaves the bundle that is now in force in `held`. */
int join(const struct join_wish *wish, struct held *held);
int join_print_fingerprint(const char *state, bool new_key);

#endif
