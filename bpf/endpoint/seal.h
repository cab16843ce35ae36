/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The seal of the message in the work space, and its encryption. */
#ifndef HOPPER_ENDPOINT_SEAL_H
#define HOPPER_ENDPOINT_SEAL_H

#include "message.h"

/* A module from before the sealed suite lends only the paper's. */
#define seals_tuned() (tuned() && bpf_core_type_exists(struct hopper_seal_v1))

HOPPER_INLINE u32 bulk_at(const struct work *work)
{
	return work->at + HOPPER_HEADER_LEN + work->sealing.bulk_at;
}

/* The seal's keys follow those of `count` MACs. end_seal() wipes them. */
HOPPER_OUTLINE int begin_seal(struct work *work, const struct hopper_config *config, const struct hopper_keys *keys,
			      u32 count)
{
	HOPPER_NONNULL(work && config && keys);
	const u8 *key = keys->bytes + at_most(count, HOPPER_MAX_MACS - HOPPER_SEAL_KEYS) * HOPPER_KEY_LEN;
	const u8 *header = message_at(work, work->at);

	hopper_copy16(work->seal.key, key);
	hopper_copy16(work->seal.key + HOPPER_KEY_LEN, key + HOPPER_KEY_LEN);
	HOPPER_UNALIGNED(u64, work->seal.nonce) = HOPPER_UNALIGNED(u64, header + HOPPER_NONCE_AT);
	HOPPER_UNALIGNED(u32, work->seal.nonce + 8) = HOPPER_UNALIGNED(u32, header + HOPPER_NONCE_AT + 8);
	work->seal.to_group = hopper_is_to_group(&config->summary.broadcasts, &work->packet.flow);
	hopper_plan_seal(&work->sealing, &work->packet, header, header + HOPPER_HEADER_LEN, work->len);
	return 0;
}

HOPPER_INLINE void end_seal(struct work *work)
{
	memset(work->seal.key, 0, sizeof(work->seal.key));
	memset(&work->cipher, 0, sizeof(work->cipher));
	memset(&work->one_time_key, 0, sizeof(work->one_time_key));
	memset(&work->poly1305, 0, sizeof(work->poly1305));
	memset(&work->hash.first, 0, sizeof(work->hash.first));
}

/* Encrypts or decrypts. It goes by whole blocks, and so overwrites what follows the message. */
HOPPER_OUTLINE int crypt_bulk(struct work *work)
{
	HOPPER_NONNULL(work);
	u8 *bulk = message_at(work, bulk_at(work));
	u32 len = work->sealing.bulk_len;

	if (seals_tuned())
		return len ? hopper_flat_crypt(&work->seal, bulk, from_one_to(len, MESSAGE_LEN)) : 0;
	hopper_chacha20_start(&work->cipher, work->seal.key, work->seal.nonce, 1);
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at < HOPPER_ENDPOINT_MTU && at < len; at += HOPPER_BLOCK_LEN)
		hopper_chacha20_block(&work->cipher, (void *)(bulk + at));
	return 0;
}

/* Takes up to a chunk of the `left` bytes at `at`. */
HOPPER_OUTLINE int authenticate_part(struct work *work, u32 at, u32 left)
{
	HOPPER_NONNULL(work);
	const u8 *chunk = message_at(work, at);

	if (work->seal.to_group) {
		hopper_blake3_blocks(&work->hash, chunk, at_most(left, CHUNK_LEN), left <= CHUNK_LEN);
		return 0;
	}
	HOPPER_KEEP_LOOP
	for (u32 done = 0; done < CHUNK_LEN && done < left; done += HOPPER_POLY1305_BLOCK)
		POLY1305_BLOCK(&work->poly1305, chunk + done);
	return 0;
}

HOPPER_OUTLINE int start_authenticator(struct work *work)
{
	HOPPER_NONNULL(work);
	memset(&work->one_time_key, 0, sizeof(work->one_time_key));
	hopper_chacha20_start(&work->cipher, work->seal.key, work->seal.nonce, 0);
	hopper_chacha20_block(&work->cipher, &work->one_time_key);
	if (work->seal.to_group)
		hopper_blake3_init_keyed(&work->hash, work->one_time_key.bytes);
	else
		hopper_poly1305_start(&work->poly1305, work->one_time_key.bytes);
	return 0;
}

HOPPER_OUTLINE int finish_authenticator(struct work *work)
{
	HOPPER_NONNULL(work);
	if (work->seal.to_group)
		hopper_copy16(work->seal.result, (const u8 *)&work->hash.chain);
	else
		hopper_poly1305_finish(&work->poly1305, work->one_time_key.bytes, work->seal.result);
	return 0;
}

HOPPER_INLINE int authenticate(struct work *work, u32 at, u32 len)
{
	if (seals_tuned())
		return hopper_flat_seal(&work->seal, message_at(work, at), from_one_to(len, MESSAGE_LEN));
	start_authenticator(work);
	HOPPER_KEEP_LOOP
	for (u32 done = 0; done < MESSAGE_LEN && done < len; done += CHUNK_LEN)
		authenticate_part(work, at + done, len - done);
	return finish_authenticator(work);
}

/* Puts what else the seal covers around the bulk, and returns the length of it all. */
HOPPER_OUTLINE int surround_bulk(struct work *work)
{
	HOPPER_NONNULL(work);
	const struct hopper_sealing *sealing = &work->sealing;
	u32 padded = (sealing->bulk_len + 15) & -16;
	u8 *front = message_at(work, bulk_at(work) - sealing->front_len),
	   *end = message_at(work, bulk_at(work) + padded);

	HOPPER_UNROLL
	for (u32 at = 0; at < sizeof(sealing->front); at += 16)
		if (at < sealing->front_len)
			hopper_copy16(front + at, sealing->front + at);
	hopper_copy16(message_at(work, bulk_at(work) + sealing->bulk_len), (const u8 *)work->zeros);
	hopper_copy16(end, sealing->lengths);
	pad_chunk(end + sizeof(sealing->lengths));
	return sealing->front_len + padded + sizeof(sealing->lengths);
}

/* Leaves it in work->seal.result. It overwrites what lies before our header and after the message. */
HOPPER_OUTLINE int compute_seal(struct work *work)
{
	HOPPER_NONNULL(work);
	u8 *header = message_at(work, work->at);
	u64 first = HOPPER_UNALIGNED(u64, header + HOPPER_HEADER_LEN);
	int result = authenticate(work, bulk_at(work) - work->sealing.front_len, surround_bulk(work));

	hopper_copy16(header, work->sealing.front);
	HOPPER_UNALIGNED(u64, header + HOPPER_HEADER_LEN) = first;
	return result;
}

#endif
