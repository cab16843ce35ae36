/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A packet's payload is copied out, hashed beside our header, and copied back behind other headers. */
#ifndef HOPPER_ENDPOINT_MESSAGE_H
#define HOPPER_ENDPOINT_MESSAGE_H

#include "maps.h"

HOPPER_INLINE u8 *message_at(struct work *work, u32 at)
{
	return work->message + at_most(at, MESSAGE_LEN);
}

HOPPER_INLINE int load_payload(struct __sk_buff *skb, struct work *work, u32 from, u32 len)
{
	return len > HOPPER_ENDPOINT_MTU || (len && bpf_skb_load_bytes(skb, from, work->message + PAYLOAD_AT,
								       from_one_to(len, HOPPER_ENDPOINT_MTU)));
}

/* For a whole TCP segment at PAYLOAD_AT. */
HOPPER_INLINE void clamp_mss(struct work *work, const struct hopper_config *config, u32 link_mtu)
{
	u32 mtu = link_mtu < config->summary.mtu ? link_mtu : config->summary.mtu;

	if (work->packet.flow.protocol == HOPPER_PROTO_TCP && !work->packet.in_pieces)
		hopper_clamp_mss((void *)(work->message + PAYLOAD_AT),
				 hopper_largest_mss(work->packet.flow.family, mtu, config->longest_tag));
}

/* Returns 1 if more follows. The last part overwrites the PADDING_LEN bytes after the message. */
HOPPER_OUTLINE int hash_part(struct work *work, u32 suite, u32 done)
{
	HOPPER_NONNULL(work);
	u32 total = HOPPER_HEADER_LEN + work->len;
	u8 *chunk = message_at(work, work->at + done);
	u64 len = at_most(total - done, CHUNK_LEN);
	bool last = total - done <= CHUNK_LEN;

	barrier_var(suite);
	if (last)
		pad_chunk(chunk + len);
	absorb_chunk(&work->hash, suite, chunk, len, last, total);
	return !last;
}

HOPPER_INLINE int hash_message(struct work *work)
{
	u32 suite = work->params.suite;
	int more = 1;

	if (tuned()) {
		hopper_finish_digest(&work->covered.digest);
		return hopper_flat_digest(suite, message_at(work, work->at),
					  from_one_to(HOPPER_HEADER_LEN + work->len, MESSAGE_LEN),
					  &work->covered.digest);
	}
	hopper_blake3_init(&work->hash);
	HOPPER_KEEP_LOOP
	for (u32 done = 0; done < MESSAGE_LEN && more > 0; done += CHUNK_LEN)
		more = hash_part(work, suite, done);
	output_digest(&work->hash, suite, &work->covered.digest);
	return more;
}

/* Leaves `count` MACs of the message in work->macs. Those of a sealed suite cover work->seal.result. */
HOPPER_OUTLINE int compute_macs(struct work *work, const struct hopper_keys *keys, u32 count)
{
	HOPPER_NONNULL(work && keys);
	if (hopper_is_sealed(work->params.suite))
		hopper_sealed_input(&work->covered.words, &work->packet.flow, message_at(work, work->at),
				    work->seal.result, work->len);
	else if (hash_message(work))
		return -1;
	return !macs_over(work->params.suite, keys, at_most(count, HOPPER_MAX_MACS), &work->covered, &work->macs);
}

/* Makes the packet `front_len` bytes of work->head, and then `len` bytes from `at` in work->message. */
TAKES_CONTEXT int rebuild(struct __sk_buff *skb, struct work *work, u32 front_len, u32 at, u32 len)
{
	HOPPER_NONNULL(work);
	if (bpf_skb_change_tail(skb, front_len + len, 0) ||
	    bpf_skb_store_bytes(skb, 0, work->head.bytes, from_one_to(front_len, sizeof(work->head)), 0))
		return -1;
	return len && bpf_skb_store_bytes(skb, front_len, message_at(work, at), from_one_to(len, MESSAGE_LEN), 0);
}

#endif
