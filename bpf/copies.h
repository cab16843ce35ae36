/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * `replay: limit`: how often each recent packet has come by. A packet is known by one whole MAC, of which the tag shows
 * only the start. That stands for exactly what this forwarder has checked, so changing the rest of a recorded packet
 * does not make it new, and nobody can use up the allowance of a packet that is yet to be sent.
 */
#ifndef HOPPER_COPIES_H
#define HOPPER_COPIES_H

#include "maps.h"

enum {
	/* Two redundant paths, each through a hairpin, make four. */
	ALLOWED_COPIES = 8,
	/* The low bits of an entry count copies. Above ALLOWED_COPIES they say how lately the flood has come by. */
	COUNT_MASK = 15,
};

/*
 * CPUs share the table with no lock. An entry is one word, so a race only loses a count. `chance` is any number that
 * changes with each packet that passes.
 */
HOPPER_INLINE bool is_one_copy_too_many(u64 mac, u64 sequence, u32 chance)
{
	u32 index = (mac ^ sequence * GOLDEN_RATIO) >> (64 - COPY_SET_BITS);
	struct copy_set *set = bpf_map_lookup_elem(&hopper_copies, &index);
	u64 name = mac & ~(u64)COUNT_MASK, entry;
	volatile u64 *victim;

	if (!set)
		return false;
	HOPPER_UNROLL
	for (int way = 0; way < COPY_WAYS; way++) {
		volatile u64 *place = &set->entries[way];
		u64 count = *place ^ name;

		if (count > COUNT_MASK)
			continue;
		if (count != COUNT_MASK)
			*place = name | (count < ALLOWED_COPIES ? count + 1 : COUNT_MASK);
		return count >= ALLOWED_COPIES;
	}
	/* A flood's entry only wears down, so fresh traffic cannot push it out between two of its turns. */
	victim = &set->entries[(chance ^ (u32)mac) * (u32)GOLDEN_RATIO >> 29];
	entry = *victim;
	*victim = (entry & COUNT_MASK) > ALLOWED_COPIES ? entry - 1 : name | 1;
	return false;
}

#endif
