/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* BLAKE3's plain and keyed hash, a block at a time, for up to 128 KiB. No platform of ours has it. */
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
	HOPPER_BLAKE3_KEYED = 16,
};

struct hopper_block {
	u8 bytes[HOPPER_BLOCK_LEN];
};

struct hopper_chunk {
	u8 bytes[HOPPER_BLAKE3_CHUNK_BLOCKS * HOPPER_BLOCK_LEN];
};

struct hopper_chain {
	u32 words[8];
} __attribute__((aligned(8)));

struct hopper_blake3 {
	struct hopper_chain chain;
	struct hopper_chain first; /* what each chunk and parent starts from */
	u8 subtrees[HOPPER_BLAKE3_DEPTH + 1][32]; /* two neighbours are their parent's block */
	u32 depth;
	u32 blocks;
	u32 mode; /* HOPPER_BLAKE3_KEYED, or 0 */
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

#define HOPPER_BLAKE3_MIX(a, b, c, d, x, y) hopper_blake3_mix(v, a, b, c, d, block + 4 * x, block + 4 * y);

/* On the state `v` and the words of `block`: the columns, and then the diagonals. */
#define HOPPER_BLAKE3_ROUND(m0, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, m12, m13, m14, m15) \
	HOPPER_BLAKE3_MIX(0, 4, 8, 12, m0, m1)                                                    \
	HOPPER_BLAKE3_MIX(1, 5, 9, 13, m2, m3)                                                    \
	HOPPER_BLAKE3_MIX(2, 6, 10, 14, m4, m5)                                                   \
	HOPPER_BLAKE3_MIX(3, 7, 11, 15, m6, m7)                                                   \
	HOPPER_BLAKE3_MIX(3, 4, 9, 14, m14, m15)                                                  \
	HOPPER_BLAKE3_MIX(0, 5, 10, 15, m8, m9)                                                   \
	HOPPER_BLAKE3_MIX(1, 6, 11, 12, m10, m11)                                                 \
	HOPPER_BLAKE3_MIX(2, 7, 8, 13, m12, m13)

/* BPF brings its own. */
#ifndef HOPPER_BLAKE3_ALL_ROUNDS
#define HOPPER_BLAKE3_ALL_ROUNDS() HOPPER_BLAKE3_ROUNDS(HOPPER_BLAKE3_ROUND)
#endif

/* Compresses the blocks in the first `len` bytes. CHUNK_START goes to the first, KEYED to all, the rest to the last. */
HOPPER_OUTLINE int hopper_blake3_compress(struct hopper_chain *chain, const struct hopper_chunk *input, u32 counter,
					  u32 len, u32 flags)
{
	HOPPER_NONNULL(chain && input);
	const u32 iv[8] = HOPPER_HASH_IV;
	u32 v[16];

	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		v[i] = chain->words[i];
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at < sizeof(*input); at += HOPPER_BLOCK_LEN) {
		const u8 *block = (const u8 *)input + at;
		bool last = len - at <= HOPPER_BLOCK_LEN;

		HOPPER_UNROLL
		for (int i = 0; i < 4; i++)
			v[8 + i] = iv[i];
		v[12] = counter;
		v[13] = 0;
		v[14] = last ? len - at : HOPPER_BLOCK_LEN;
		v[15] = last ? flags : flags & (HOPPER_BLAKE3_CHUNK_START | HOPPER_BLAKE3_KEYED);
		flags &= ~HOPPER_BLAKE3_CHUNK_START;
#ifdef __OPTIMIZE_SIZE__
#define HOPPER_BLAKE3_ROW(...) { __VA_ARGS__ },
		static const u8 rows[7][16] = { HOPPER_BLAKE3_ROUNDS(HOPPER_BLAKE3_ROW) };

		for (const u8 *m = rows[0]; m < (const u8 *)rows + sizeof(rows); m += 16) {
			HOPPER_BLAKE3_ROUND(m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9], m[10], m[11],
					    m[12], m[13], m[14], m[15])
		}
#else
		HOPPER_BLAKE3_ALL_ROUNDS()
#endif
		HOPPER_UNROLL
		for (int i = 0; i < 8; i++)
			v[i] ^= v[i + 8];
		if (last)
			break;
	}
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		chain->words[i] = v[i];
	return 0;
}

HOPPER_INLINE void hopper_blake3_init(struct hopper_blake3 *state)
{
	hopper_chain_init(&state->chain);
	hopper_chain_init(&state->first);
	state->depth = state->blocks = state->mode = 0;
}

/* The key has 32 bytes. */
HOPPER_INLINE void hopper_blake3_init_keyed(struct hopper_blake3 *state, const u8 *key)
{
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		state->chain.words[i] = state->first.words[i] = hopper_get_le(32, key + 4 * i);
	state->depth = state->blocks = 0;
	state->mode = HOPPER_BLAKE3_KEYED;
}

/* After the last block, this is the digest. */
HOPPER_INLINE void hopper_blake3_output(const struct hopper_blake3 *state, u8 *out)
{
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		hopper_put_le(32, out + 4 * i, state->chain.words[i]);
}

/* Joins the finished chunk to each subtree of its size; at the end, to all of them. */
HOPPER_INLINE void hopper_blake3_end_chunk(struct hopper_blake3 *state, u32 chunks, bool last)
{
	HOPPER_KEEP_LOOP
	for (int i = 0; i < HOPPER_BLAKE3_DEPTH && state->depth && (last || chunks % 2 == 0); i++, chunks /= 2) {
		u8 *left = state->subtrees[--state->depth % HOPPER_BLAKE3_DEPTH];

		hopper_blake3_output(state, left + 32);
		state->chain = state->first;
		hopper_blake3_compress(&state->chain, (const void *)left, 0, HOPPER_BLOCK_LEN,
				       state->mode | HOPPER_BLAKE3_PARENT |
					       (last && !state->depth ? HOPPER_BLAKE3_ROOT : 0));
	}
	if (!last) {
		hopper_blake3_output(state, state->subtrees[state->depth++ % HOPPER_BLAKE3_DEPTH]);
		state->chain = state->first;
	}
}

/* Takes blocks of one chunk. Only the very last may be short, and it is padded with zeros. */
HOPPER_INLINE void hopper_blake3_blocks(struct hopper_blake3 *state, const u8 *bytes, u32 len, bool last)
{
	u32 chunk = state->blocks / HOPPER_BLAKE3_CHUNK_BLOCKS, flags = state->mode;
	bool root = last && !chunk;

	if (state->blocks % HOPPER_BLAKE3_CHUNK_BLOCKS == 0)
		flags |= HOPPER_BLAKE3_CHUNK_START;
	state->blocks += len / HOPPER_BLOCK_LEN;
	if (last || state->blocks % HOPPER_BLAKE3_CHUNK_BLOCKS == 0)
		flags |= HOPPER_BLAKE3_CHUNK_END;
	hopper_blake3_compress(&state->chain, (const void *)bytes, chunk, len, flags | (root ? HOPPER_BLAKE3_ROOT : 0));
	if (flags & HOPPER_BLAKE3_CHUNK_END && !root)
		hopper_blake3_end_chunk(state, chunk + 1, last);
}

/* The same for input that comes in pieces of any size. BPF cannot use it. */
struct hopper_blake3_stream {
	struct hopper_blake3 state;
	struct hopper_block block; /* waits here until it is known whether it is the last */
	size_t filled;
};

HOPPER_INLINE void hopper_blake3_start(struct hopper_blake3_stream *stream)
{
	hopper_blake3_init(&stream->state);
	stream->filled = 0;
}

HOPPER_INLINE void hopper_blake3_start_keyed(struct hopper_blake3_stream *stream, const u8 *key)
{
	hopper_blake3_init_keyed(&stream->state, key);
	stream->filled = 0;
}

static inline void hopper_blake3_update(struct hopper_blake3_stream *stream, const u8 *bytes, size_t len)
{
	for (size_t taken; len; bytes += taken, len -= taken, stream->filled += taken) {
		if (stream->filled == HOPPER_BLOCK_LEN) {
			hopper_blake3_blocks(&stream->state, stream->block.bytes, HOPPER_BLOCK_LEN, false);
			for (stream->filled = 0; len > HOPPER_BLOCK_LEN;
			     bytes += HOPPER_BLOCK_LEN, len -= HOPPER_BLOCK_LEN)
				hopper_blake3_blocks(&stream->state, bytes, HOPPER_BLOCK_LEN, false);
		}
		taken = len < HOPPER_BLOCK_LEN - stream->filled ? len : HOPPER_BLOCK_LEN - stream->filled;
		memcpy(stream->block.bytes + stream->filled, bytes, taken);
	}
}

HOPPER_INLINE void hopper_blake3_finish(struct hopper_blake3_stream *stream, u8 *out)
{
	memset(stream->block.bytes + stream->filled, 0, HOPPER_BLOCK_LEN - stream->filled);
	hopper_blake3_blocks(&stream->state, stream->block.bytes, stream->filled, true);
	hopper_blake3_output(&stream->state, out);
}

#endif
