/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Loads the bundle in force again whenever one of its flows expires. */
#ifndef HOPPER_COUNTDOWN_H
#define HOPPER_COUNTDOWN_H

#include "bundle.h"

struct daemon;

struct countdown {
	u32 checksum; /* of the bundle that `ended` is about */
	u32 ended; /* its expiry records that have been carried out */
	u64 next_save;
	u64 next_try;
};

/* Call it each second. */
void countdown_tick(struct daemon *daemon);
/* The controller has said what time it is. */
void countdown_set(struct daemon *daemon, u64 now);

#endif
