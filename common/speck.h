/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Speck64/128 in CBC mode. No platform of ours has it. */
#ifndef HOPPER_SPECK_H
#define HOPPER_SPECK_H

#include "tag.h"

enum { HOPPER_SPECK_ROUNDS = 27, HOPPER_SPECK_BLOCK = 8 };

struct hopper_speck {
	u32 round_keys[HOPPER_SPECK_ROUNDS];
};

HOPPER_INLINE void hopper_speck_round(u32 *x, u32 *y, u32 key)
{
	*x = (hopper_ror32(*x, 8) + *y) ^ key;
	*y = hopper_ror32(*y, 29) ^ *x;
}

HOPPER_INLINE void hopper_speck_expand(struct hopper_speck *speck, const u8 *key)
{
	u32 k = hopper_get_le(32, key);
	u32 l[3] = { hopper_get_le(32, key + 4), hopper_get_le(32, key + 8), hopper_get_le(32, key + 12) };

	HOPPER_UNROLL
	for (u32 i = 0; i < HOPPER_SPECK_ROUNDS; i++) {
		speck->round_keys[i] = k;
		hopper_speck_round(&l[i % 3], &k, i);
	}
}

HOPPER_INLINE u64 hopper_speck_chain(const struct hopper_speck *speck, const struct hopper_input *input, u32 first_xor)
{
	u32 x = 0, y = first_xor;

	HOPPER_KEEP_LOOP
	for (u32 at = 0; at < sizeof(input->bytes) && at < input->len; at += HOPPER_SPECK_BLOCK) {
		y ^= hopper_get_le(32, input->bytes + at);
		x ^= hopper_get_le(32, input->bytes + at + 4);
		HOPPER_UNROLL
		for (u32 i = 0; i < HOPPER_SPECK_ROUNDS; i++)
			hopper_speck_round(&x, &y, speck->round_keys[i]);
	}
	return (u64)x << 32 | y;
}

/* One slot of hopper_cbc(). `speck` is work space, and holds the expanded key afterwards. */
HOPPER_INLINE void hopper_speck_cbc(struct hopper_speck *speck, const u8 *key, const struct hopper_input *input,
				    u8 *out)
{
	hopper_speck_expand(speck, key);
	hopper_put_le(64, out, hopper_speck_chain(speck, input, 0));
	hopper_put_le(64, out + 8, input->derives ? hopper_speck_chain(speck, input, 0x80) : 0);
}

#endif
