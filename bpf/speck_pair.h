/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* common/speck.h for BPF: two keys side by side, whose round keys are made while the first block waits for its rounds.
 */
#ifndef HOPPER_SPECK_PAIR_H
#define HOPPER_SPECK_PAIR_H

#include "pairs.h"
#include "rounds.h"
#include "speck.h"

HOPPER_OUTLINE int speck_two_keys(const struct slot_pair *keys, const struct hopper_input *input, struct slot_pair *out)
{
	HOPPER_NONNULL(keys && input && out);
	const struct hopper_input *volatile text = input;
	struct slot_pair *volatile results = out;
	/* Until its round comes, a place holds the word that the key schedule takes in then. */
	u32 round_keys[HOPPER_SPECK_ROUNDS][2];
	u64 x0, y0, x1, y1, key0 = hopper_get_le(32, keys->first), key1 = hopper_get_le(32, keys->second);

	HOPPER_UNROLL
	for (int i = 0; i < 3; i++) {
		round_keys[i][0] = hopper_get_le(32, keys->first + 4 + 4 * i);
		round_keys[i][1] = hopper_get_le(32, keys->second + 4 + 4 * i);
	}
	y0 = y1 = hopper_get_le(32, input->bytes);
	x0 = x1 = hopper_get_le(32, input->bytes + 4);
	SPECK_FIRST_BLOCK(round_keys);

	/* The second half of a key is for the input with its first bit set. */
	HOPPER_KEEP_LOOP
	for (u64 half = 0; half < 2 && half <= text->derives; half++) {
		HOPPER_KEEP_LOOP
		for (u64 at = half ? 0 : HOPPER_SPECK_BLOCK; at < sizeof(input->bytes) && at < text->len;
		     at += HOPPER_SPECK_BLOCK) {
			const u8 *block = text->bytes + at;
			u32 low = hopper_get_le(32, block), high = hopper_get_le(32, block + 4);

			y0 ^= low, x0 ^= high, y1 ^= low, x1 ^= high;
			SPECK_LATER_BLOCK(round_keys);
		}
		out = results;
		hopper_put_le(64, out->first + half * HOPPER_SPECK_BLOCK, x0 << 32 | y0);
		hopper_put_le(64, out->second + half * HOPPER_SPECK_BLOCK, x1 << 32 | y1);
		x0 = x1 = 0, y0 = y1 = 0x80;
	}
	return 0;
}

#endif
