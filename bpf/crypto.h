/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The hash and the cipher: the module's where it was loaded before this object, otherwise our own. */
#ifndef HOPPER_CRYPTO_H
#define HOPPER_CRYPTO_H

#include "base.h"

#include <bpf/bpf_core_read.h>

#include "aes.h"
#include "sha256.h"
#include "speck.h"

/* A constant by the time the verifier sees it, so the other path is cut out of the loaded program. */
#ifndef tuned
#define tuned() (HOPPER_HAS(ACCELERATOR) && bpf_core_type_exists(struct hopper_span_v1))
#endif

enum { PADDING_LEN = HOPPER_BLOCK_LEN + 8 };

HOPPER_INLINE void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (tuned())
		hopper_xdp_cbc(suite, (const void *)keys, count, input, (void *)out);
	else if (hopper_uses_aes(suite))
		aes_cbc(keys, count, input, out);
	else
		hopper_speck_cbc(keys, count, input, out);
}

/* Both hashes want zeros after the last byte. */
HOPPER_INLINE void pad_chunk(u8 *end)
{
	HOPPER_UNROLL
	for (int i = 0; i < PADDING_LEN; i += 8)
		HOPPER_UNALIGNED(volatile u64, end + i) = 0;
}

/* `len` is CHUNK_LEN but for the last, which is padded, and has two blocks of room after CHUNK_LEN. */
HOPPER_INLINE void absorb_chunk(struct hopper_blake3 *hash, u32 suite, u8 *chunk, u32 len, bool last, u32 total)
{
	u32 end = CHUNK_LEN;

	if (!hopper_uses_aes(suite))
		return hopper_blake3_blocks(hash, chunk, len, last);
	if (last) {
		end = (len + 1 + 8 + HOPPER_BLOCK_LEN - 1) & -HOPPER_BLOCK_LEN;
		chunk[len] = 0x80;
		hopper_put_be(64, chunk + at_most(end - 8, CHUNK_LEN + HOPPER_BLOCK_LEN), total * 8ull);
	}
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at <= CHUNK_LEN && at < end; at += HOPPER_BLOCK_LEN)
		sha256_compress(&hash->chain, (const void *)(chunk + at));
}

HOPPER_INLINE void output_digest(struct hopper_blake3 *hash, u32 suite, struct hopper_input *digest)
{
	if (!hopper_uses_aes(suite))
		return hopper_blake3_output(hash, digest->bytes);
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		hopper_put_be(32, digest->bytes + 4 * i, hash->chain.words[i]);
}

#endif
