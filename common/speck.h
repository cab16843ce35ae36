/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Speck64/128 in CBC mode. No platform of ours has it. */
#ifndef HOPPER_SPECK_H
#define HOPPER_SPECK_H

#include "tag.h"

/* Each round waits for the last, so two keys side by side take little longer than one. */
enum { HOPPER_SPECK_ROUNDS = 27, HOPPER_SPECK_BLOCK = 8, HOPPER_SPECK_LANES = 2 };

struct hopper_speck {
	u32 round_keys[HOPPER_SPECK_ROUNDS][HOPPER_SPECK_LANES];
};

struct hopper_speck_slot {
	u8 bytes[HOPPER_KEY_LEN];
};

HOPPER_INLINE void hopper_speck_round(u32 *x, u32 *y, u32 key)
{
	*x = (hopper_ror32(*x, 8) + *y) ^ key;
	*y = hopper_ror32(*y, 29) ^ *x;
}

/* All rounds of both lanes. */
HOPPER_INLINE void hopper_speck_encrypt_two(const struct hopper_speck *speck, u32 *x, u32 *y)
{
	HOPPER_UNROLL
	for (u32 i = 0; i < HOPPER_SPECK_ROUNDS; i++) {
		hopper_speck_round(&x[0], &y[0], speck->round_keys[i][0]);
		hopper_speck_round(&x[1], &y[1], speck->round_keys[i][1]);
	}
}

HOPPER_INLINE void hopper_speck_expand(struct hopper_speck *speck, const struct hopper_speck_slot *first,
				       const struct hopper_speck_slot *second)
{
	u32 words[HOPPER_SPECK_LANES][4];

	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		words[0][i] = hopper_get_le(32, first->bytes + 4 * i);
		words[1][i] = hopper_get_le(32, second->bytes + 4 * i);
	}
	HOPPER_UNROLL
	for (u32 i = 0; i < HOPPER_SPECK_ROUNDS; i++) {
		HOPPER_UNROLL
		for (int lane = 0; lane < HOPPER_SPECK_LANES; lane++) {
			speck->round_keys[i][lane] = words[lane][0];
			hopper_speck_round(&words[lane][1 + i % 3], &words[lane][0], i);
		}
	}
}

/* Fills one half of each slot. The second half is for the input with its first bit set. */
HOPPER_INLINE void hopper_speck_chain(const struct hopper_speck *speck, const struct hopper_input *input, u32 half,
				      struct hopper_speck_slot *first, struct hopper_speck_slot *second)
{
	u32 x[HOPPER_SPECK_LANES] = { 0, 0 }, y[HOPPER_SPECK_LANES] = { half << 7, half << 7 };

	for (u32 at = 0; at < sizeof(input->bytes) && at < input->len; at += HOPPER_SPECK_BLOCK) {
		HOPPER_UNROLL
		for (int lane = 0; lane < HOPPER_SPECK_LANES; lane++) {
			y[lane] ^= hopper_get_le(32, input->bytes + at);
			x[lane] ^= hopper_get_le(32, input->bytes + at + 4);
		}
		hopper_speck_encrypt_two(speck, x, y);
	}
	hopper_put_le(64, first->bytes + half * HOPPER_SPECK_BLOCK, (u64)x[0] << 32 | y[0]);
	hopper_put_le(64, second->bytes + half * HOPPER_SPECK_BLOCK, (u64)x[1] << 32 | y[1]);
}

static inline void hopper_speck_two_keys(const struct hopper_speck_slot *first_key,
					 const struct hopper_speck_slot *second_key, const struct hopper_input *input,
					 struct hopper_speck_slot *first, struct hopper_speck_slot *second)
{
	struct hopper_speck speck;

	hopper_speck_expand(&speck, first_key, second_key);
	for (u32 half = 0; half < 2 && half <= input->derives; half++)
		hopper_speck_chain(&speck, input, half, first, second);
	hopper_wipe(&speck, sizeof(speck));
}

/* hopper_cbc() for Speck. */
HOPPER_INLINE void hopper_speck_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	const struct hopper_speck_slot *key = (const struct hopper_speck_slot *)keys;
	struct hopper_speck_slot *result = (struct hopper_speck_slot *)out;

	for (u32 i = 0; i < HOPPER_MAX_MACS && i < count; i += HOPPER_SPECK_LANES) {
		/* An odd key out runs in both lanes. */
		u32 other = i + 1 < count ? i + 1 : i;

		hopper_speck_two_keys(&key[i], &key[other], input, &result[i], &result[other]);
	}
}

#endif
