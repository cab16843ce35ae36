/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The hash and the cipher: the module's where it was loaded before this object, otherwise our own. */
#ifndef HOPPER_CRYPTO_H
#define HOPPER_CRYPTO_H

#include "maps.h"

#include <bpf/bpf_core_read.h>

#include "aes.h"
#include "sha256.h"
#include "speck.h"

/* A constant by the time the verifier sees it, so the other path is cut out of the loaded program. */
#ifndef tuned
#define tuned() (HOPPER_HAS(ACCELERATOR) && bpf_core_type_exists(struct hopper_span_v1))
#endif

enum { MAX_CHUNKS = (HOPPER_HEADER_LEN + 2 + 0xffff) / CHUNK_LEN + 1 };

HOPPER_INLINE void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (tuned())
		hopper_xdp_cbc(suite, (const void *)keys, count, input, (void *)out);
	else if (hopper_uses_aes(suite))
		aes_cbc(keys, count, input, out);
	else
		hopper_speck_cbc(keys, count, input, out);
}

HOPPER_INLINE void sha256_chunk(struct scratch *scratch, u32 len, bool last)
{
	u32 end = CHUNK_LEN;

	if (last) {
		end = (len + 1 + 8 + HOPPER_BLOCK_LEN - 1) & -HOPPER_BLOCK_LEN;
		scratch->chunk[len] = 0x80;
		hopper_put_be(64, scratch->chunk + at_most(end - 8, CHUNK_LEN + HOPPER_BLOCK_LEN),
			      (HOPPER_HEADER_LEN + scratch->span.payload_len) * 8ull);
	}
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at <= CHUNK_LEN && at < end; at += HOPPER_BLOCK_LEN)
		sha256_compress(&scratch->hash.chain, (const void *)(scratch->chunk + at));
}

/* Hashes the chunk of header ‖ payload that starts at `done`. Returns 1 if more follow, 0 if not, or an error. */
HOPPER_OUTLINE int hash_chunk(struct xdp_md *context, struct scratch *scratch, u32 suite, u32 done)
{
	HOPPER_NONNULL(scratch);
	u32 left = HOPPER_HEADER_LEN + scratch->span.payload_len - done;
	u32 skip = done ? 0 : HOPPER_HEADER_LEN;
	u64 len = at_most(left, CHUNK_LEN);
	bool last = left <= CHUNK_LEN;

	/* With one suite built in, the compiler would leave the argument unset, which the verifier refuses. */
	barrier_var(suite);
	/* The helper reads across the buffers of a jumbo frame. */
	if (len > skip && bpf_xdp_load_bytes(context, scratch->span.payload_at + done + skip - HOPPER_HEADER_LEN,
					     scratch->chunk + skip, from_one_to(len - skip, CHUNK_LEN)))
		return -1;
	HOPPER_UNROLL
	for (int i = 0; i < HOPPER_BLOCK_LEN + 8; i += 8)
		HOPPER_UNALIGNED(volatile u64, scratch->chunk + len + i) = 0;

	if (hopper_uses_aes(suite))
		sha256_chunk(scratch, len, last);
	else
		hopper_blake3_blocks(&scratch->hash, scratch->chunk, len, last);
	return !last;
}

/* Puts the packet's digest in scratch->digest. Returns 0, or an error. */
HOPPER_INLINE int hash_packet(struct xdp_md *context, struct scratch *scratch, u32 suite)
{
	const struct hopper_packet *packet = &scratch->packet;
	int more = 1;

	scratch->span = (struct hopper_span_v1){ packet->header_at, hopper_payload_at(packet), packet->payload_len };
	if (tuned())
		return hopper_xdp_digest(context, suite, &scratch->span, &scratch->digest);

	hopper_copy16(scratch->chunk, scratch->head.bytes + packet->header_at);
	hopper_blake3_init(&scratch->hash);
	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < MAX_CHUNKS && more > 0; i++)
		more = hash_chunk(context, scratch, suite, i * CHUNK_LEN);

	if (hopper_uses_aes(suite)) {
		HOPPER_UNROLL
		for (int i = 0; i < 8; i++)
			hopper_put_be(32, scratch->digest.bytes + 4 * i, scratch->hash.chain.words[i]);
	} else {
		hopper_blake3_output(&scratch->hash, scratch->digest.bytes);
	}
	return more;
}

#endif
