/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* `replay: limit`: how often each recent packet has come by. */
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
 * For a packet that has verified. One whole MAC, of which the tag shows only the start, stands for all that this
 * forwarder has checked. In a sealed suite nobody can foresee that, so a flood gains nothing by changing the rest. In
 * the paper's suites a lucky forger could send it before the honest sender does, so there the other MACs count too.
 */
HOPPER_INLINE u64 name_of_packet(const struct scratch *scratch)
{
	const u8 *tag = hopper_tag_of(&scratch->head, &scratch->packet);
	u64 name = hopper_get_le(64, scratch->macs.bytes);

	HOPPER_KEEP_LOOP
	for (u32 at = 0; !scratch->is_sealed && at < HOPPER_MAX_TAG && at < scratch->packet.tag_len; at += 4)
		name = (name ^ name >> 32 ^ hopper_get_le(32, tag + at)) * GOLDEN_RATIO;
	return name;
}

/*
 * CPUs share the table with no lock. An entry is one word, so a race only loses a count. `chance` is any number that
 * changes with each packet that passes.
 */
HOPPER_INLINE bool is_one_copy_too_many(const struct scratch *scratch, u32 chance)
{
	u64 whole = name_of_packet(scratch);
	u32 index = (whole ^ scratch->packet.sequence * GOLDEN_RATIO) >> (64 - COPY_SET_BITS);
	struct copy_set *set = bpf_map_lookup_elem(&hopper_copies, &index);
	u64 name = whole & ~(u64)COUNT_MASK, entry;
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
	victim = &set->entries[(chance ^ (u32)whole) * (u32)GOLDEN_RATIO >> 29];
	entry = *victim;
	*victim = (entry & COUNT_MASK) > ALLOWED_COPIES ? entry - 1 : name | 1;
	return false;
}

#endif
