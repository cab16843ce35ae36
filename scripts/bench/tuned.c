// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The tuned path's crypto in user space: the module's own AES-NI, Speck and BLAKE3, and OpenSSL's SHA-NI standing in
 * for the kernel's. It also tags the pools.
 */
#define OPENSSL_SUPPRESS_DEPRECATED /* SHA256_Init() is OpenSSL's shortest way to its SHA-NI code */
#include <openssl/sha.h>
#include <stdlib.h>
#include <emmintrin.h>

#include "aesni.h"
#include "bench.h"
#include "blake3.h"
#include "speck.h"

void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (hopper_uses_aes(suite))
		hopper_aesni_cbc(keys, count, input->bytes, input->len, out);
	else
		hopper_speck_cbc(keys, count, input, out);
}

void parse_workload(const struct workload *work, struct hopper_head *head, struct hopper_packet *packet)
{
	struct hopper_link link;

	memset(head, 0, sizeof(*head));
	memcpy(head, work->frame, work->len < sizeof(*head) ? work->len : sizeof(*head));
	hopper_parse_link(head, work->len, &link);
	if (hopper_parse(head, &link, packet) != HOPPER_PASSED)
		abort();
}

void digest_frame(u8 suite, const u8 *frame, const struct hopper_packet *packet, struct hopper_input *digest)
{
	const u8 *header = frame + packet->header_at, *payload = frame + hopper_payload_at(packet);
	struct hopper_blake3_stream blake3;
	SHA256_CTX sha256;

	if (hopper_uses_aes(suite)) {
		SHA256_Init(&sha256);
		SHA256_Update(&sha256, header, HOPPER_HEADER_LEN);
		SHA256_Update(&sha256, payload, packet->payload_len);
		SHA256_Final(digest->bytes, &sha256);
	} else {
		hopper_blake3_start(&blake3);
		hopper_blake3_update(&blake3, header, HOPPER_HEADER_LEN);
		hopper_blake3_update(&blake3, payload, packet->payload_len);
		hopper_blake3_finish(&blake3, digest->bytes);
	}
}

static void derive(const struct workload *work, const struct hopper_flow *flow, u32 count, struct hopper_keys *keys)
{
	struct hopper_input input;

	hopper_derive_receiver(work->params.suite, work->roots, count, flow, &input, keys->bytes);
	hopper_derive_flow(work->params.suite, keys->bytes, count, flow, &input, keys->bytes);
}

/* The costly part of kernel_fpu_begin(), which the hash and the cipher each call. */
static void enter_fpu(u8 suite)
{
	if (hopper_uses_aes(suite))
		_mm_setcsr(0x1f80);
}

double time_tuned_crypto(const struct workload *work, bool derives, u32 repeat)
{
	u8 suite = work->params.suite;
	struct hopper_keys keys, macs;
	struct hopper_packet packet;
	struct hopper_input digest;
	struct hopper_head head;
	double time;

	parse_workload(work, &head, &packet);
	derive(work, &packet.flow, work->held, &keys);
	time = now();
	for (u32 round = 0; round < repeat; round++) {
		if (derives) {
			enter_fpu(suite);
			enter_fpu(suite);
			derive(work, &packet.flow, work->held, &keys);
		}
		enter_fpu(suite);
		digest_frame(suite, work->frame, &packet, &digest);
		enter_fpu(suite);
		hopper_compute_macs(suite, keys.bytes, work->held, &digest, macs.bytes);
		/* In the kernel the verdict waits for the MACs, so the next packet must not run ahead here. */
		_mm_lfence();
	}
	time = now() - time;
	if (!hopper_tag_matches(hopper_tag_of(&head, &packet), work->params.mac_len, NULL, work->held, macs.bytes))
		return -1;
	return time / repeat;
}

enum pool_kind { HONEST, FORGED, ZERO_TAGS };

/* Copies of the frame's start, each from another sender. Forged ones have random addresses and tags. */
void fill_pool(const struct workload *work, enum pool_kind kind, u32 count, u8 *pool)
{
	struct hopper_packet packet;
	struct hopper_input digest;
	struct hopper_head head;
	struct hopper_keys macs;
	u32 address_len, seed = 1;

	parse_workload(work, &head, &packet);
	digest_frame(work->params.suite, work->frame, &packet, &digest);
	address_len = hopper_address_len(packet.flow.family);
	for (u32 i = 0; i < count; i++, pool += POOL_ENTRY_LEN) {
		u8 *sender = pool + packet.header_at - 2 * address_len,
		   *tag = pool + packet.header_at + HOPPER_HEADER_LEN;

		memcpy(pool, head.bytes, POOL_ENTRY_LEN);
		hopper_put_be(32, sender + address_len - 4, 0x0a000001 + i);
		memcpy(packet.flow.sender, sender, address_len);
		if (kind == HONEST) {
			derive(work, &packet.flow, work->params.macs, &macs);
			hopper_compute_macs(work->params.suite, macs.bytes, work->params.macs, &digest, macs.bytes);
			hopper_write_tag(tag, &work->params, macs.bytes);
		} else if (kind == ZERO_TAGS) {
			memset(tag, 0, packet.tag_len);
		} else {
			for (u32 at = 0; at < 2 * address_len; at++)
				sender[at] = rand_r(&seed);
			for (u32 at = 0; at < packet.tag_len; at++)
				tag[at] = rand_r(&seed) | 1;
		}
	}
}
