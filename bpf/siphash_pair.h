/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The two functions of common/siphash.h, for two keys side by side: each round waits for the last. */
#ifndef HOPPER_SIPHASH_PAIR_H
#define HOPPER_SIPHASH_PAIR_H

#include "rounds.h"

#include "pairs.h"
#include "siphash.h"

HOPPER_INLINE void siphash_absorb_two(struct hopper_siphash *a, struct hopper_siphash *b, const u8 *word)
{
	SIPHASH_XOR_TWO(a->v3, b->v3, word);
	SIPHASH_ROUND_TWO(a, b);
	SIPHASH_ROUND_TWO(a, b);
	SIPHASH_XOR_TWO(a->v0, b->v0, word);
}

HOPPER_INLINE void siphash_finish_two(struct hopper_siphash *a, struct hopper_siphash *b)
{
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++)
		SIPHASH_ROUND_TWO(a, b);
}

HOPPER_INLINE void siphash_output(const struct hopper_siphash *state, u8 *out)
{
	hopper_put_le(64, out, state->v0 ^ state->v1 ^ state->v2 ^ state->v3);
}

HOPPER_OUTLINE int siphash_two_macs(const struct slot_pair *keys, const struct hopper_words *input,
				    struct slot_pair *macs)
{
	HOPPER_NONNULL(keys && input && macs);
	struct slot_pair *volatile results = macs;
	struct hopper_siphash a, b;

	hopper_siphash_start(&a, keys->first);
	hopper_siphash_start(&b, keys->second);
	HOPPER_UNROLL
	for (u32 word = 0; word < HOPPER_MAX_WORDS; word++)
		if (word < HOPPER_MIN_WORDS || word < *(volatile const u32 *)&input->count)
			siphash_absorb_two(&a, &b, input->bytes + 8 * word);
	a.v2 ^= 0xff, b.v2 ^= 0xff;
	siphash_finish_two(&a, &b);
	macs = results;
	siphash_output(&a, macs->first);
	siphash_output(&b, macs->second);
	return 0;
}

HOPPER_OUTLINE int siphash_two_keys(const struct slot_pair *keys, const struct hopper_input *input,
				    struct slot_pair *out)
{
	HOPPER_NONNULL(keys && input && out);
	volatile u64 last = hopper_get_le(64, input->bytes + (input->len & 0x18)) | (u64)input->len << 56;
	struct slot_pair *volatile results = out;
	struct hopper_siphash a, b;

	hopper_siphash_start(&a, keys->first);
	hopper_siphash_start(&b, keys->second);
	a.v1 ^= 0xee, b.v1 ^= 0xee;
	siphash_absorb_two(&a, &b, input->bytes);
	if (*(volatile const u8 *)&input->len >= 16)
		siphash_absorb_two(&a, &b, input->bytes + 8);
	siphash_absorb_two(&a, &b, (const u8 *)&last);
	a.v2 ^= 0xee, b.v2 ^= 0xee;
	siphash_finish_two(&a, &b);
	out = results;
	siphash_output(&a, out->first);
	siphash_output(&b, out->second);
	a.v1 ^= 0xdd, b.v1 ^= 0xdd;
	siphash_finish_two(&a, &b);
	out = results;
	siphash_output(&a, out->first + 8);
	siphash_output(&b, out->second + 8);
	return 0;
}

#endif
