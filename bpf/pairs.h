/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Running a cipher on two keys at a time. */
#ifndef HOPPER_PAIRS_H
#define HOPPER_PAIRS_H

#include "tag.h"

/* Two neighbouring keys, or their results. */
struct slot_pair {
	u8 first[HOPPER_KEY_LEN];
	u8 second[HOPPER_KEY_LEN];
};

/* An odd key out is paired with whatever lies in the next slot, and the next slot of `out` is overwritten. */
#define FOR_EACH_PAIR(function, keys, count, input, out)                                           \
	({                                                                                         \
		HOPPER_KEEP_LOOP                                                                   \
		for (u32 at = 0; at < sizeof(struct hopper_keys) && at < (count) * HOPPER_KEY_LEN; \
		     at += sizeof(struct slot_pair))                                               \
			function((const void *)((keys) + at), input, (void *)((out) + at));        \
	})

#endif
