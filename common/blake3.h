/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* BLAKE3's plain hash, a block at a time, for up to 128 KiB. No platform of ours has it. */
#ifndef HOPPER_BLAKE3_H
#define HOPPER_BLAKE3_H

#include "platform.h"

enum {
	HOPPER_BLOCK_LEN = 64,
	HOPPER_BLAKE3_CHUNK_BLOCKS = 16,
	HOPPER_BLAKE3_DEPTH = 8,
	HOPPER_BLAKE3_CHUNK_START = 1,
	HOPPER_BLAKE3_CHUNK_END = 2,
	HOPPER_BLAKE3_PARENT = 4,
	HOPPER_BLAKE3_ROOT = 8,
};

struct hopper_block {
	u8 bytes[HOPPER_BLOCK_LEN];
};

struct hopper_chain {
	u32 words[8];
} __attribute__((aligned(8)));

struct hopper_blake3 {
	struct hopper_chain chain;
	u8 subtrees[HOPPER_BLAKE3_DEPTH + 1][32]; /* two neighbours are their parent's block */
	u32 depth;
	u32 blocks;
};

/* SHA-256 starts from the same words. */
#define HOPPER_HASH_IV \
	{ 0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19 }

HOPPER_INLINE void hopper_chain_init(struct hopper_chain *chain)
{
	const u32 iv[8] = HOPPER_HASH_IV;

	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		chain->words[i] = iv[i];
}

HOPPER_INLINE void hopper_blake3_mix(u32 *v, int a, int b, int c, int d, const u8 *x, const u8 *y)
{
	v[a] += v[b] + hopper_get_le(32, x);
	v[d] = hopper_ror32(v[d] ^ v[a], 16);
	v[c] += v[d];
	v[b] = hopper_ror32(v[b] ^ v[c], 12);
	v[a] += v[b] + hopper_get_le(32, y);
	v[d] = hopper_ror32(v[d] ^ v[a], 8);
	v[c] += v[d];
	v[b] = hopper_ror32(v[b] ^ v[c], 7);
}

/* For each round, the message words in the order of use: the permutation, applied again and again. */
#define HOPPER_BLAKE3_ROUNDS(ROUND)                                 \
	ROUND(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) \
	ROUND(2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8) \
	ROUND(3, 4, 10, 12, 13, 2, 7, 14, 6, 5, 9, 0, 11, 15, 8, 1) \
	ROUND(10, 7, 12, 9, 14, 3, 13, 15, 4, 0, 11, 2, 5, 8, 1, 6) \
	ROUND(12, 13, 9, 11, 15, 10, 14, 8, 7, 2, 5, 3, 0, 1, 6, 4) \
	ROUND(9, 14, 11, 5, 8, 12, 15, 1, 13, 3, 0, 10, 2, 6, 4, 7) \
	ROUND(11, 15, 5, 0, 1, 9, 8, 6, 14, 10, 2, 12, 3, 4, 7, 13)

#define HOPPER_BLAKE3_MIX(a, b, c, d, x, y) hopper_blake3_mix(v, a, b, c, d, block->bytes + 4 * x, block->bytes + 4 * y)

#define HOPPER_BLAKE3_ROUND(m0, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, m12, m13, m14, m15) \
	HOPPER_BLAKE3_MIX(0, 4, 8, 12, m0, m1);                                                   \
	HOPPER_BLAKE3_MIX(1, 5, 9, 13, m2, m3);                                                   \
	HOPPER_BLAKE3_MIX(2, 6, 10, 14, m4, m5);                                                  \
	HOPPER_BLAKE3_MIX(3, 7, 11, 15, m6, m7);                                                  \
	HOPPER_BLAKE3_MIX(0, 5, 10, 15, m8, m9);                                                  \
	HOPPER_BLAKE3_MIX(1, 6, 11, 12, m10, m11);                                                \
	HOPPER_BLAKE3_MIX(2, 7, 8, 13, m12, m13);                                                 \
	HOPPER_BLAKE3_MIX(3, 4, 9, 14, m14, m15);

HOPPER_OUTLINE int hopper_blake3_compress(struct hopper_chain *chain, const struct hopper_block *block, u32 counter,
					  u32 len, u32 flags)
{
	HOPPER_NONNULL(chain && block);
	const u32 iv[8] = HOPPER_HASH_IV;
	u32 v[16] = { [8] = iv[0], iv[1], iv[2], iv[3], counter, 0, len, flags };

	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		v[i] = chain->words[i];
	HOPPER_BLAKE3_ROUNDS(HOPPER_BLAKE3_ROUND)
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		chain->words[i] = v[i] ^ v[i + 8];
	return 0;
}

HOPPER_INLINE void hopper_blake3_init(struct hopper_blake3 *state)
{
	hopper_chain_init(&state->chain);
	state->depth = 0;
	state->blocks = 0;
}

/* After the last block, this is the digest. */
HOPPER_INLINE void hopper_blake3_output(const struct hopper_blake3 *state, u8 *out)
{
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		hopper_put_le(32, out + 4 * i, state->chain.words[i]);
}

/* Joins the finished chunk to each subtree of its size; at the end, to all of them. */
HOPPER_OUTLINE int hopper_blake3_end_chunk(struct hopper_blake3 *state, u32 chunks, bool last)
{
	HOPPER_NONNULL(state);

	HOPPER_KEEP_LOOP
	for (int i = 0; i < HOPPER_BLAKE3_DEPTH && state->depth && (last || chunks % 2 == 0); i++, chunks /= 2) {
		u8 *left = state->subtrees[--state->depth % HOPPER_BLAKE3_DEPTH];

		hopper_blake3_output(state, left + 32);
		hopper_chain_init(&state->chain);
		hopper_blake3_compress(&state->chain, (const struct hopper_block *)left, 0, HOPPER_BLOCK_LEN,
				       HOPPER_BLAKE3_PARENT | (last && !state->depth ? HOPPER_BLAKE3_ROOT : 0));
	}
	if (!last) {
		hopper_blake3_output(state, state->subtrees[state->depth++ % HOPPER_BLAKE3_DEPTH]);
		hopper_chain_init(&state->chain);
	}
	return 0;
}

/* Only the last block may be short, and it is padded with zeros. */
HOPPER_INLINE void hopper_blake3_block(struct hopper_blake3 *state, const struct hopper_block *block, u32 len,
				       bool last)
{
	u32 chunk = state->blocks / HOPPER_BLAKE3_CHUNK_BLOCKS;
	u32 place = state->blocks++ % HOPPER_BLAKE3_CHUNK_BLOCKS;
	bool ends_chunk = last || place == HOPPER_BLAKE3_CHUNK_BLOCKS - 1;
	bool root = last && !chunk;

	hopper_blake3_compress(&state->chain, block, chunk, len,
			       (place ? 0 : HOPPER_BLAKE3_CHUNK_START) | (ends_chunk ? HOPPER_BLAKE3_CHUNK_END : 0) |
				       (root ? HOPPER_BLAKE3_ROOT : 0));
	if (ends_chunk && !root)
		hopper_blake3_end_chunk(state, chunk + 1, last);
}

#endif
