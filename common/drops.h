/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Samples of what was dropped, in a fixed table. Nobody clears it: a reader keeps its last copy and takes the
 * difference, so any number of readers can watch. The counters have the exact totals.
 */
#ifndef HOPPER_DROPS_H
#define HOPPER_DROPS_H

#include "protocol.h"

enum {
	HOPPER_DROP_SLOT_BITS = 6,
	HOPPER_DROP_SLOTS = 1 << HOPPER_DROP_SLOT_BITS,
	HOPPER_REPLAY_RUN = 16,
};

/* A flow's count of replays in a row, after one more packet. */
HOPPER_INLINE u8 hopper_replay_run(u8 run, bool is_replay)
{
	return is_replay ? run + (run < HOPPER_REPLAY_RUN) : 0;
}

/* Redundant networks duplicate frames on purpose, so only a long run is worth a sample. */
HOPPER_INLINE bool hopper_is_mere_duplicate(u8 run)
{
	return run < HOPPER_REPLAY_RUN;
}

struct hopper_drop {
	struct hopper_flow flow;
	u32 ifindex;
	u32 verdict;
	u64 count; /* since this flow, interface and verdict took the slot */
};

struct hopper_drops {
	struct hopper_drop slots[HOPPER_DROP_SLOTS];
};

HOPPER_INLINE bool hopper_drop_is(const struct hopper_drop *drop, const struct hopper_flow *flow, u32 verdict,
				  u32 ifindex)
{
	u64 difference = (drop->ifindex ^ ifindex) | (drop->verdict ^ verdict);

	HOPPER_UNROLL
	for (u32 at = 0; at < sizeof(*flow); at += 8)
		difference |=
			hopper_get_le(64, (const u8 *)&drop->flow + at) ^ hopper_get_le(64, (const u8 *)flow + at);
	return !difference;
}

/* The caller keeps other writers away. */
HOPPER_OUTLINE int hopper_drops_record(struct hopper_drops *drops, const struct hopper_flow *flow, u32 verdict,
				       u32 ifindex)
{
	HOPPER_NONNULL(drops && flow);
	u64 hash = (u64)ifindex << 40 | verdict << 24;
	struct hopper_drop *slot;

	HOPPER_UNROLL
	for (u32 at = 0; at < sizeof(*flow); at += 8)
		hash = (hash ^ hash >> 32 ^ hopper_get_le(64, (const u8 *)flow + at)) * 0x9e3779b97f4a7c15ull;
	slot = &drops->slots[hash >> (64 - HOPPER_DROP_SLOT_BITS)];
	if (!hopper_drop_is(slot, flow, verdict, ifindex)) {
		slot->count = 0;
		slot->flow = *flow;
		slot->ifindex = ifindex;
		slot->verdict = verdict;
	}
	slot->count++;
	return 0;
}

/* How many packets a slot has seen since the copy `before`. */
HOPPER_INLINE u64 hopper_drop_news(const struct hopper_drop *before, const struct hopper_drop *now)
{
	bool continues = hopper_drop_is(before, &now->flow, now->verdict, now->ifindex) && now->count >= before->count;

	return now->count - (continues ? before->count : 0);
}

#endif
