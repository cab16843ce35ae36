/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_COUNTERS_H
#define HOPPER_COUNTERS_H

#include "protocol.h"

/* Work spaces for each CPU of a real-time kernel; see spaces.h. */
enum { HOPPER_SPACES = 16 };

/* By verdict, with room for those of later versions. */
struct hopper_counters {
	u64 packets[32];
	u64 would_drop[32]; /* would have been dropped at `enforce` */
};

#endif
