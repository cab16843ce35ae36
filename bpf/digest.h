/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The digest of a frame in XDP, which may lie in several buffers. */
#ifndef HOPPER_DIGEST_H
#define HOPPER_DIGEST_H

#include "frame.h"

enum { MAX_CHUNKS = (HOPPER_HEADER_LEN + 2 + 0xffff) / CHUNK_LEN + 1 };

enum { SHORT_MESSAGE = 128 };

/* For a payload that lies in the copy of the frame's start. */
HOPPER_INLINE void hash_short_message(struct scratch *scratch, u32 suite, u64 len)
{
	const u8 *payload = scratch->head.bytes + at_most(scratch->span.payload_at, sizeof(scratch->head));

	HOPPER_UNROLL
	for (u32 at = HOPPER_HEADER_LEN; at < SHORT_MESSAGE; at += 16) {
		if (at >= len)
			break;
		hopper_copy16(scratch->chunk + at, payload + at - HOPPER_HEADER_LEN);
	}
	pad_chunk(scratch->chunk + len);
	absorb_chunk(&scratch->hash, suite, scratch->chunk, len, true, len);
}

/* Takes scratch->chunk, which starts at `done` in header ‖ payload. Returns 1 if more follow, and otherwise 0. */
HOPPER_OUTLINE int hash_chunk(struct scratch *scratch, u32 suite, u32 done)
{
	HOPPER_NONNULL(scratch);
	u32 total = HOPPER_HEADER_LEN + scratch->span.payload_len;
	u64 len = at_most(total - done, CHUNK_LEN);
	bool last = total - done <= CHUNK_LEN;

	/* With one suite built in, the compiler would leave the argument unset, which the verifier refuses. */
	barrier_var(suite);
	pad_chunk(scratch->chunk + len);
	absorb_chunk(&scratch->hash, suite, scratch->chunk, len, last, total);
	return !last;
}

/* The helper reads across the buffers of a jumbo frame. Returns 0, or an error. */
HOPPER_INLINE int load_chunk(struct xdp_md *context, struct scratch *scratch, u32 done)
{
	u64 len = at_most(HOPPER_HEADER_LEN + scratch->span.payload_len - done, CHUNK_LEN);
	u32 skip = done ? 0 : HOPPER_HEADER_LEN;

	return len > skip && bpf_xdp_load_bytes(context, scratch->span.payload_at + done + skip - HOPPER_HEADER_LEN,
						scratch->chunk + skip, from_one_to(len - skip, CHUNK_LEN));
}

/* Puts the packet's digest in scratch->covered. Returns 0, or an error. */
HOPPER_INLINE int hash_packet(struct xdp_md *context, struct scratch *scratch, u32 suite)
{
	const struct hopper_packet *packet = &scratch->packet;
	u32 len = HOPPER_HEADER_LEN + packet->payload_len;
	int more = 1;

	scratch->span = (struct hopper_span_v1){ packet->header_at, hopper_payload_at(packet), packet->payload_len };
	/* A module of release 0.1.0 fills in only the bytes. */
	if (tuned()) {
		hopper_finish_digest(&scratch->covered.digest);
		return hopper_xdp_digest(context, suite, &scratch->span, &scratch->covered.digest);
	}

	hopper_copy16(scratch->chunk, scratch->head.bytes + packet->header_at);
	hopper_blake3_init(&scratch->hash);
	if (len <= SHORT_MESSAGE && scratch->span.payload_at + packet->payload_len <= scratch->copied) {
		hash_short_message(scratch, suite, at_most(len, SHORT_MESSAGE));
		more = 0;
	}
	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < MAX_CHUNKS && more > 0; i++)
		more = load_chunk(context, scratch, i * CHUNK_LEN) ? -1 : hash_chunk(scratch, suite, i * CHUNK_LEN);
	output_digest(&scratch->hash, suite, &scratch->covered.digest);
	return more;
}

#endif
