/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Each suite's hash and MACs: the module's where it was loaded before this object, otherwise our own. SipHash is always
 * our own, since it needs no special instructions. Merely to ask for the module's takes the kernel's BTF, and a JIT
 * that can call kfuncs, so each object is also built with HOPPER_PORTABLE.
 */
#ifndef HOPPER_CRYPTO_H
#define HOPPER_CRYPTO_H

#include "base.h"

#include <bpf/bpf_core_read.h>

#include "aes.h"
#include "sha256.h"
#include "siphash_pair.h"
#include "speck_pair.h"

/* A constant by the time the verifier sees it, so the other path is cut out of the loaded program. */
#ifdef HOPPER_PORTABLE
#define tuned() false
#elif !defined(tuned)
#define tuned() (HOPPER_HAS(ACCELERATOR) && bpf_core_type_exists(struct hopper_span_v1))
#endif

enum { PADDING_LEN = HOPPER_BLOCK_LEN + 8 };

/* A suite that the build leaves out gets no code. */
#define BUILT(option, call) (HOPPER_HAS(option) ? (call) : (void)0)

HOPPER_INLINE void cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (tuned())
		return (void)hopper_xdp_cbc(suite, (const void *)keys, count, input, (void *)out);
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
		return BUILT(AES_SHA256, FOR_EACH_PAIR(aes_two_keys, keys, count, input, out));
	case HOPPER_SPECK_BLAKE3:
		return BUILT(SPECK_BLAKE3, FOR_EACH_PAIR(speck_two_keys, keys, count, input, out));
	case HOPPER_SIPHASH_CHACHA20:
		return;
	}
}

HOPPER_INLINE bool hopper_prf(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
	case HOPPER_SPECK_BLAKE3:
		cbc(suite, keys, count, input, out);
		return true;
	case HOPPER_SIPHASH_CHACHA20:
		BUILT(SIPHASH_CHACHA20, FOR_EACH_PAIR(siphash_two_keys, keys, count, input, out));
		return true;
	}
	return false;
}

/* What the MACs of one packet cover. */
union covered {
	struct hopper_input digest;
	struct hopper_words words;
};

/* False for a suite that has no code here, whose MACs must then not be compared. */
HOPPER_INLINE bool macs_over(u8 suite, const struct hopper_keys *keys, u32 count, const union covered *covered,
			     struct hopper_keys *macs)
{
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
	case HOPPER_SPECK_BLAKE3:
		cbc(suite, keys->bytes, count, &covered->digest, macs->bytes);
		return hopper_is_built(suite);
	case HOPPER_SIPHASH_CHACHA20:
		BUILT(SIPHASH_CHACHA20,
		      FOR_EACH_PAIR(siphash_two_macs, keys->bytes, count, &covered->words, macs->bytes));
		return hopper_is_built(suite);
	}
	return false;
}

/* Both hashes want zeros after the last byte. */
HOPPER_INLINE void pad_chunk(u8 *end)
{
	HOPPER_UNROLL
	for (int i = 0; i < PADDING_LEN; i += 8)
		HOPPER_UNALIGNED(volatile u64, end + i) = 0;
}

HOPPER_INLINE void sha256_absorb(struct hopper_chain *chain, u8 *chunk, u32 len, bool last, u32 total)
{
	u32 end = CHUNK_LEN;

	if (last) {
		end = (len + 1 + 8 + HOPPER_BLOCK_LEN - 1) & -HOPPER_BLOCK_LEN;
		chunk[len] = 0x80;
		hopper_put_be(64, chunk + at_most(end - 8, CHUNK_LEN + HOPPER_BLOCK_LEN), total * 8ull);
	}
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at <= CHUNK_LEN && at < end; at += sizeof(struct sha256_run))
		sha256_compress(chain, (const void *)(chunk + at), end - at);
}

HOPPER_INLINE void sha256_output(const struct hopper_chain *chain, u8 *out)
{
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		hopper_put_be(32, out + 4 * i, chain->words[i]);
}

/* `len` is CHUNK_LEN but for the last, which is padded, and has a struct sha256_run of room after CHUNK_LEN. */
HOPPER_INLINE void absorb_chunk(struct hopper_blake3 *hash, u32 suite, u8 *chunk, u32 len, bool last, u32 total)
{
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
		return BUILT(AES_SHA256, sha256_absorb(&hash->chain, chunk, len, last, total));
	case HOPPER_SPECK_BLAKE3:
		return BUILT(SPECK_BLAKE3, hopper_blake3_blocks(hash, chunk, len, last));
	case HOPPER_SIPHASH_CHACHA20:
		return;
	}
}

HOPPER_INLINE void output_digest(struct hopper_blake3 *hash, u32 suite, struct hopper_input *digest)
{
	hopper_finish_digest(digest);
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
		return sha256_output(&hash->chain, digest->bytes);
	case HOPPER_SPECK_BLAKE3:
		return hopper_blake3_output(hash, digest->bytes);
	case HOPPER_SIPHASH_CHACHA20:
		return;
	}
}

#endif
