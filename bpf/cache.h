/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The keys of verified flows. Each CPU has its own table, and a flow has one place in it. */
#ifndef HOPPER_CACHE_H
#define HOPPER_CACHE_H

#include "maps.h"

enum { FLOW_WORDS = sizeof(struct hopper_flow) / sizeof(u64) };

HOPPER_INLINE struct hopper_cache_slot *cache_at(struct hopper_router *router, u32 offset)
{
	return (void *)(router->cache +
			at_most(bpf_get_smp_processor_id() * router->slice_len + offset, HOPPER_CACHE_LEN));
}

/* Where this CPU derives the keys of a flow that has not verified yet. */
HOPPER_INLINE struct hopper_keys *cache_work_space(struct hopper_router *router)
{
	return &cache_at(router, 0)->keys;
}

/* It needs no secret: only a packet that has verified can take a slot. */
HOPPER_INLINE u64 cache_hash(const struct hopper_packet *packet)
{
	const u64 *words = (const u64 *)&packet->keyed;
	u64 hash = 0, factor = GOLDEN_RATIO;

	/* Each word has its own factor, so that the multiplications need not wait for each other. */
	HOPPER_UNROLL
	for (int i = 0; i < FLOW_WORDS; i++, factor *= GOLDEN_RATIO)
		hash += words[i] * factor;
	return (hash ^ hash >> 32) * GOLDEN_RATIO;
}

HOPPER_INLINE struct hopper_cache_slot *cache_slot(struct hopper_router *router, u64 hash, u8 epoch)
{
	u64 place = (hash + epoch * GOLDEN_RATIO) >> 32;

	return cache_at(router, sizeof(struct hopper_cache_slot) + (place * router->slots >> 32) * router->slot_len);
}

/*
 * Each flow that this CPU has ever cached has set a bit, which others share by chance. A clear one spares a forged or a
 * first packet the wait for its slot from main memory, which takes longer than deriving the keys.
 */
HOPPER_INLINE u64 *seen_word(struct scratch *scratch, u64 hash)
{
	return &scratch->seen[hash >> (64 - SEEN_BITS + 6)];
}

HOPPER_INLINE u64 seen_bit(u64 hash)
{
	return 1ull << (hash >> (64 - SEEN_BITS)) % 64;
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
