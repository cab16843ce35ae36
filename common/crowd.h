/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reply state for the flows in which one party can make any number of requests: a network, or whoever forges the
 * address of an unmanaged host. Each request is one word of a fixed table. Where a set is full, the flow that has most
 * of it gives way, so a crowd pushes out only its own state.
 */
#ifndef HOPPER_CROWD_H
#define HOPPER_CROWD_H

#include "replies.h"

#ifdef __KERNEL__
#define hopper_swap_if(word, old, new) (cmpxchg64(word, old, new) == (old))
#else
#define hopper_swap_if(word, old, new) __sync_bool_compare_and_swap(word, old, new)
#endif

enum { HOPPER_CROWD_SETS = 1 << 16, HOPPER_CROWD_WAYS = 8, HOPPER_LAST_TICK = (1 << 24) - 1 };

/* From the top, a word has 32 bits of its request's hash, 8 bits of its flow's, and the last tick in which it holds. */
struct hopper_crowd_set {
	u64 words[HOPPER_CROWD_WAYS];
};

struct hopper_crowd {
	u64 secret[8]; /* random, so that nobody can make up a reply with the hash of another's request */
	struct hopper_crowd_set sets[HOPPER_CROWD_SETS];
};

/* From 1, so that an empty word has ended. */
HOPPER_INLINE u32 hopper_crowd_tick(u32 seconds)
{
	return 1 + seconds / HOPPER_UDP_REPLY_SECONDS;
}

/* UMAC's NH over 40 bytes, which is the size of both a request's key and a flow, and then mixed. */
HOPPER_INLINE u64 hopper_crowd_hash(const struct hopper_crowd *crowd, const void *bytes)
{
	u64 sum = 0;

	_Static_assert(sizeof(struct hopper_reply_key) == sizeof(struct hopper_flow), "one hash serves both");
	HOPPER_UNROLL
	for (u32 i = 0; i < sizeof(struct hopper_flow) / 8; i++) {
		u64 word = hopper_get_le(64, (const u8 *)bytes + 8 * i), key = crowd->secret[i];

		sum += (u64)(u32)(word + key) * (u32)((word >> 32) + (key >> 32));
	}
	sum = (sum ^ sum >> 32) * 0x9e3779b97f4a7c15ull;
	return sum ^ sum >> 32;
}

/* How readily the word makes room for a request with this much of a hash. */
HOPPER_OUTLINE int hopper_crowd_yield(const struct hopper_crowd_set *set, u64 word, u32 hash, u32 now)
{
	HOPPER_NONNULL(set);
	u32 end = word & HOPPER_LAST_TICK, share = 0;

	if (word >> 32 == hash || end < now)
		return (HOPPER_CROWD_WAYS + 1 + (word >> 32 == hash)) << 24;
	HOPPER_UNROLL
	for (int way = 0; way < HOPPER_CROWD_WAYS; way++) {
		u32 difference = ((u32)(set->words[way] ^ word) >> 24) - 1;

		/* Otherwise the compiler makes a branch of each. */
		asm("" : "+r"(difference));
		share += difference >> 31;
	}
	return share << 24 | (HOPPER_LAST_TICK - end);
}

/* `rest` is the low half of the word. Returns 1 if it was there already, and -1 if another CPU has taken its place. */
HOPPER_OUTLINE int hopper_crowd_put(struct hopper_crowd *crowd, const struct hopper_reply_key *key, u32 rest, u32 now)
{
	HOPPER_NONNULL(crowd && key);
	u64 hash = hopper_crowd_hash(crowd, key), word = hash >> 32 << 32 | rest;
	struct hopper_crowd_set *set = &crowd->sets[hash % HOPPER_CROWD_SETS], seen;
	u64 best = 0;

	HOPPER_UNROLL
	for (int way = 0; way < HOPPER_CROWD_WAYS; way++) {
		seen.words[way] = ((volatile u64 *)set->words)[way];
		if (seen.words[way] == word)
			return 1;
	}
	HOPPER_KEEP_LOOP
	for (u32 way = 0; way < HOPPER_CROWD_WAYS; way++) {
		u64 yield = (u64)(u32)hopper_crowd_yield(&seen, seen.words[way], hash >> 32, now) << 8 | way;

		best = yield > best ? yield : best;
	}
	best %= HOPPER_CROWD_WAYS;
	return hopper_swap_if(&set->words[best], seen.words[best], word) ? 0 : -1;
}

HOPPER_INLINE int hopper_crowd_mark(struct hopper_crowd *crowd, const struct hopper_reply_key *key, u32 rest, u32 now)
{
	int result = hopper_crowd_put(crowd, key, rest, now);

	return result < 0 ? hopper_crowd_put(crowd, key, rest, now) : result;
}

/* `keyed` is the flow, with cut addresses, whose share of the table it takes. */
HOPPER_OUTLINE int hopper_crowd_note(struct hopper_crowd *crowd, struct hopper_reply_key *key,
				     const struct hopper_flow *keyed, u32 now)
{
	HOPPER_NONNULL(crowd && key && keyed);
	u32 rest = (u32)hopper_crowd_hash(crowd, keyed) << 24 |
		   (now + hopper_reply_seconds(key->protocol) / HOPPER_UDP_REPLY_SECONDS);

	if (hopper_crowd_mark(crowd, key, rest, now) == 1)
		return 0;
	key->remote_port = HOPPER_ANY_REMOTE_PORT;
	return hopper_crowd_mark(crowd, key, rest, now);
}

HOPPER_OUTLINE int hopper_crowd_has(const struct hopper_crowd *crowd, const struct hopper_reply_key *key, u32 now)
{
	if (!crowd || !key)
		return false;
	u64 hash = hopper_crowd_hash(crowd, key);

	HOPPER_KEEP_LOOP
	for (int way = 0; way < HOPPER_CROWD_WAYS; way++) {
		u64 word = ((const volatile u64 *)crowd->sets[hash % HOPPER_CROWD_SETS].words)[way];

		if (word >> 32 == hash >> 32 && (word & HOPPER_LAST_TICK) >= now)
			return true;
	}
	return false;
}

HOPPER_INLINE bool hopper_crowd_expects(const struct hopper_crowd *crowd, const struct hopper_packet *reply, u32 now)
{
	struct hopper_reply_key key;

	hopper_key_of_reply(&key, reply);
	if (hopper_crowd_has(crowd, &key, now))
		return true;
	hopper_from_anyone(&key);
	return hopper_crowd_has(crowd, &key, now);
}

#endif
