// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The tuned path's crypto in user space: the module's own AES-NI, Speck and BLAKE3, and OpenSSL's SHA-NI standing in
 * for the kernel's.
 */
#define OPENSSL_SUPPRESS_DEPRECATED /* SHA256_Init() is OpenSSL's shortest way to its SHA-NI code */
#include <openssl/sha.h>
#include <emmintrin.h>

#include "aesni.h"
#include "bench.h"

bool hopper_aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	hopper_aesni_cbc(keys, count, input->bytes, input->len, out);
	return true;
}

bool hopper_sha256(const struct hopper_part *parts, u32 count, u8 *digest)
{
	SHA256_CTX sha256;

	SHA256_Init(&sha256);
	for (; count; count--, parts++)
		SHA256_Update(&sha256, parts->bytes, parts->len);
	return SHA256_Final(digest, &sha256);
}

void digest_frame(u8 suite, const u8 *frame, const struct hopper_packet *packet, struct hopper_input *digest)
{
	const struct hopper_part parts[] = { { frame + packet->header_at, HOPPER_HEADER_LEN },
					     { frame + hopper_payload_at(packet), packet->payload_len } };

	hopper_hash(suite, parts, 2, digest);
}

/* The costly part of kernel_fpu_begin(), which the hash and the cipher each call. */
static void enter_fpu(u8 suite)
{
	if (suite == HOPPER_AES_SHA256)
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
	derive_keys(work, &packet.flow, work->held, &keys);
	time = now();
	for (u32 round = 0; round < repeat; round++) {
		if (derives) {
			enter_fpu(suite);
			enter_fpu(suite);
			derive_keys(work, &packet.flow, work->held, &keys);
		}
		enter_fpu(suite);
		digest_frame(suite, work->frame, &packet, &digest);
		enter_fpu(suite);
		hopper_cbc(suite, keys.bytes, work->held, &digest, macs.bytes);
		/* In the kernel the verdict waits for the MACs, so the next packet must not run ahead here. */
		_mm_lfence();
	}
	time = now() - time;
	if (!hopper_tag_matches(hopper_tag_of(&head, &packet), &work->params, NULL, work->held, macs.bytes))
		return -1;
	return time / repeat;
}
