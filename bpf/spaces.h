/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A packet's work space is too large for BPF's stack, so each CPU has its own. On a real-time kernel one packet can
 * interrupt another there at any instruction. Each CPU then has several, and a packet takes the first that is free.
 */
#ifndef HOPPER_SPACES_H
#define HOPPER_SPACES_H

#include "base.h"
#include "counters.h"

/* The start of each work space. */
struct space {
	u32 is_taken; /* never, unless the kernel is a real-time one */
	u32 number;
};

HOPPER_INLINE bool try_to_take(u32 *flag)
{
	return !__sync_lock_test_and_set(flag, 1);
}

HOPPER_INLINE void give_back(u32 *flag)
{
	barrier();
	*(volatile u32 *)flag = 0;
}

/* Returns its number in `map`. Where all are taken, that is past the map's end. */
HOPPER_INLINE u32 take_space(void *map)
{
	HOPPER_KEEP_LOOP
	for (u32 number = 0; number < HOPPER_SPACES; number++) {
		u32 key = number;
		struct space *space = bpf_map_lookup_elem(map, &key);

		if (space && try_to_take(&space->is_taken)) {
			space->number = number;
			return number;
		}
	}
	return HOPPER_SPACES;
}

HOPPER_INLINE void count_one(u64 *counter, bool is_preemptible)
{
	if (is_preemptible)
		__sync_fetch_and_add(counter, 1);
	else
		++*counter;
}

#endif
