/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The keys of verified flows. Each CPU has its own table, and a flow has one place in it. */
#ifndef HOPPER_CACHE_H
#define HOPPER_CACHE_H

#include "maps.h"

enum { FLOW_WORDS = sizeof(struct hopper_flow) / sizeof(u64) };

HOPPER_INLINE u64 cache_offset(const struct hopper_router *router, u32 in_slice)
{
	return at_most(bpf_get_smp_processor_id() * router->slice_len + in_slice, HOPPER_CACHE_LEN);
}

/* Where this CPU derives the keys of a flow that has not verified yet. */
HOPPER_INLINE struct hopper_keys *cache_work_space(struct hopper_router *router)
{
	return &((struct hopper_cache_slot *)(router->cache + cache_offset(router, 0)))->keys;
}

/*
 * On a real-time kernel, a packet takes this to use its CPU's table, or to write a sample. It lies here, in a field
 * that the work space does not use, because programs that were loaded apart share these maps but not their work spaces.
 */
HOPPER_INLINE u32 *cache_flag(struct hopper_router *router)
{
	/* The mask only shows the verifier that it is aligned. */
	u64 offset = cache_offset(router, 0) & -(u64)HOPPER_CACHE_LINE;

	return (u32 *)&((struct hopper_cache_slot *)(router->cache + offset))->epoch;
}

/*
 * A flow's slot, and a byte of the hash of the flow that was last stored there. Those bytes fit a fast cache of the
 * CPU's, and spare a forged or a first packet the wait for its slot, which takes longer than deriving the keys.
 */
struct cache_place {
	struct hopper_cache_slot *slot;
	u8 *hint;
	u8 our_hint;
};

/* The hash needs no secret: only a packet that has verified can take a slot. */
HOPPER_INLINE struct cache_place cache_place_of(struct hopper_router *router, struct hints *hints,
						const struct hopper_packet *packet)
{
	const u64 *words = (const u64 *)&packet->keyed;
	u64 hash = packet->epoch, factor = GOLDEN_RATIO, offset;

	/* Each word has its own factor, so that the multiplications need not wait for each other. */
	HOPPER_UNROLL
	for (int i = 0; i < FLOW_WORDS; i++, factor *= GOLDEN_RATIO)
		hash += words[i] * factor;
	hash = (hash ^ hash >> 32) * GOLDEN_RATIO;
	offset = cache_offset(router, sizeof(struct hopper_cache_slot) +
					      ((hash >> 32) * router->slots >> 32) * router->slot_len);
	/* No slot is shorter than a line. A new bundle brings an empty cache, and by its serial other hints. */
	return (struct cache_place){ (void *)(router->cache + offset), &hints->bytes[offset / HOPPER_CACHE_LINE],
				     (hash >> 24) + router->summary.serial };
}

/* An empty slot has family 0, which no packet has. */
HOPPER_INLINE bool cache_holds(const struct hopper_cache_slot *slot, const struct hopper_packet *packet)
{
	u64 difference = slot->epoch ^ packet->epoch;

	HOPPER_UNROLL
	for (int i = 0; i < FLOW_WORDS; i++)
		difference |= ((const u64 *)&slot->flow)[i] ^ ((const u64 *)&packet->keyed)[i];
	/* Otherwise the compiler turns this into a branch for each word. */
	barrier_var(difference);
	return !difference;
}

HOPPER_OUTLINE int cache_store(struct hopper_cache_slot *slot, const struct hopper_packet *packet,
			       const struct hopper_keys *keys, u32 count)
{
	HOPPER_NONNULL(slot && packet && keys);

	slot->flow = packet->keyed;
	slot->epoch = packet->epoch;
	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_MAX_MACS && i < count; i++)
		hopper_copy16(slot->keys.bytes + i * HOPPER_KEY_LEN, keys->bytes + i * HOPPER_KEY_LEN);
	return 0;
}

#endif
