// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "message.h"
#include "blake3.h"
#include "siphash.h"
#include "speck.h"

/* Firmware has little stack, and bounds the MACs of a tag. */
#ifndef HOPPER_MOST_MACS
#define HOPPER_MOST_MACS HOPPER_MAX_MACS
#endif

enum { ONE_TIME_KEY_LEN = 32 };

/* Not inlined, so that only its own callers pay for its stack. */
static __attribute__((__noinline__)) void blake3(const u8 *key, const struct hopper_part *parts, u32 count, u8 *out,
						 size_t len)
{
	struct hopper_blake3_stream stream HOPPER_UNINITIALIZED;
	u8 digest[HOPPER_DIGEST_LEN];

	if (key)
		hopper_blake3_start_keyed(&stream, key);
	else
		hopper_blake3_start(&stream);
	for (; count; count--, parts++)
		hopper_blake3_update(&stream, parts->bytes, parts->len);
	hopper_blake3_finish(&stream, digest);
#ifdef __OPTIMIZE_SIZE__
	/* A small C library copies a byte at a time. */
	for (size_t at = 0; at < len; at += 16)
		hopper_copy16(out + at, digest + at);
#else
	memcpy(out, digest, len);
#endif
	if (key)
		hopper_wipe(&stream, sizeof(stream));
}

bool hopper_hash(u8 suite, const struct hopper_part *parts, u32 count, struct hopper_input *digest)
{
	hopper_finish_digest(digest);
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
		return HOPPER_HAS(AES_SHA256) && hopper_sha256(parts, count, digest->bytes);
	case HOPPER_SPECK_BLAKE3:
		if (HOPPER_HAS(SPECK_BLAKE3))
			blake3(NULL, parts, count, digest->bytes, HOPPER_DIGEST_LEN);
		return HOPPER_HAS(SPECK_BLAKE3);
	case HOPPER_SIPHASH_CHACHA20:
		break;
	}
	return false;
}

bool hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
		return HOPPER_HAS(AES_SHA256) && hopper_aes_cbc(keys, count, input, out);
	case HOPPER_SPECK_BLAKE3:
		if (HOPPER_HAS(SPECK_BLAKE3))
			hopper_speck_cbc(keys, count, input, out);
		return HOPPER_HAS(SPECK_BLAKE3);
	case HOPPER_SIPHASH_CHACHA20:
		break;
	}
	return false;
}

bool hopper_prf(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
	case HOPPER_SPECK_BLAKE3:
		return hopper_cbc(suite, keys, count, input, out);
	case HOPPER_SIPHASH_CHACHA20:
		if (HOPPER_HAS(SIPHASH_CHACHA20))
			hopper_siphash_keys(keys, count, input, out);
		return HOPPER_HAS(SIPHASH_CHACHA20);
	}
	return false;
}

void hopper_seal_parts(const u8 *key, const u8 *nonce, bool to_group, const struct hopper_part *parts, u32 count,
		       u8 *seal)
{
	u8 one_time_key[ONE_TIME_KEY_LEN] = { 0 };

	if (!HOPPER_HAS(SIPHASH_CHACHA20))
		return;
	hopper_chacha20(key, nonce, 0, one_time_key, sizeof(one_time_key));
	/* Every member of a group has that key, and under Poly1305 could fit another payload to a seal. */
	if (to_group && !HOPPER_HAS(LEAN))
		blake3(one_time_key, parts, count, seal, HOPPER_TAG_SEAL_LEN);
	else
		hopper_poly1305(one_time_key, parts, count, seal);
	hopper_wipe(one_time_key, sizeof(one_time_key));
}

static void compute_seal(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *key,
			 u8 *seal)
{
	static const u8 zeros[15];
	struct hopper_sealing sealing HOPPER_UNINITIALIZED;

	hopper_plan_seal(&sealing, packet, message->header, message->payload, message->len);
	const struct hopper_part parts[] = {
		{ sealing.front, sealing.front_len },
		{ message->payload + sealing.bulk_at, sealing.bulk_len },
		{ zeros, -sealing.bulk_len % 16 },
		{ sealing.lengths, sizeof(sealing.lengths) },
	};

	hopper_seal_parts(key, message->header + HOPPER_NONCE_AT, message->to_group, parts,
			  sizeof(parts) / sizeof(*parts), seal);
}

static void encrypt_or_decrypt(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *key)
{
	u32 clear = hopper_clear_len(packet);

	if (HOPPER_HAS(SIPHASH_CHACHA20))
		hopper_chacha20(key, message->header + HOPPER_NONCE_AT, 1, message->payload + clear,
				message->len - clear);
}

static bool compute_macs(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *keys,
			 u32 count, u8 *macs)
{
	const struct hopper_part parts[] = { { message->header, HOPPER_HEADER_LEN },
					     { message->payload, message->len } };
	struct hopper_input digest HOPPER_UNINITIALIZED;
	struct hopper_words words HOPPER_UNINITIALIZED;
	u8 suite = message->params->suite;

	switch ((enum hopper_suite)suite) {
	case HOPPER_AES_SHA256:
	case HOPPER_SPECK_BLAKE3:
		return hopper_hash(suite, parts, 2, &digest) && hopper_cbc(suite, keys, count, &digest, macs);
	case HOPPER_SIPHASH_CHACHA20:
		if (!HOPPER_HAS(SIPHASH_CHACHA20))
			break;
		hopper_sealed_input(&words, &packet->flow, message->header, message->tag, message->len);
		hopper_siphash_macs(keys, count, &words, macs);
		return true;
	}
	return false;
}

bool hopper_message_tag(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *keys)
{
	const struct hopper_params *params = message->params;
	const u8 *seal_keys = keys + params->macs * HOPPER_KEY_LEN;
	u8 macs[HOPPER_MOST_MACS * HOPPER_KEY_LEN] __attribute__((aligned(8))) HOPPER_UNINITIALIZED;

	if (hopper_is_sealed(params->suite)) {
		if (hopper_is_encrypted(&packet->flow))
			encrypt_or_decrypt(message, packet, seal_keys);
		compute_seal(message, packet, seal_keys, message->tag);
		message->tag[HOPPER_TAG_SEAL_LEN] = packet->flow.receiver_free;
		message->tag[HOPPER_TAG_SEAL_LEN + 1] = packet->flow.sender_free;
	}
	if (!compute_macs(message, packet, keys, params->macs, macs))
		return false;
	hopper_write_macs(message->tag, params, macs);
	return true;
}

bool hopper_message_has_macs(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *keys,
			     const u8 *indices, u32 count)
{
	u8 macs[HOPPER_MOST_MACS * HOPPER_KEY_LEN] __attribute__((aligned(8))) HOPPER_UNINITIALIZED;

	return compute_macs(message, packet, keys, count, macs) &&
	       hopper_tag_matches(message->tag, message->params, indices, count, macs);
}

enum hopper_verdict hopper_message_open(const struct hopper_message *message, struct hopper_packet *packet,
					const u8 *seal_keys)
{
	u8 seal[HOPPER_TAG_SEAL_LEN];

	if (!hopper_is_sealed(message->params->suite))
		return HOPPER_PASSED;
	compute_seal(message, packet, seal_keys, seal);
	if (!hopper_seal_matches(message->tag, seal))
		return HOPPER_BAD_SEAL;
	if (!hopper_is_encrypted(&packet->flow))
		return HOPPER_PASSED;
	encrypt_or_decrypt(message, packet, seal_keys);
	return hopper_check_decrypted(packet, message->payload);
}

enum hopper_verdict hopper_message_check(const struct hopper_message *message, struct hopper_packet *packet,
					 const u8 *keys, const u8 *indices, u32 count)
{
	if (!hopper_message_has_macs(message, packet, keys, indices, count))
		return HOPPER_BAD_TAG;
	return hopper_message_open(message, packet, keys + count * HOPPER_KEY_LEN);
}
