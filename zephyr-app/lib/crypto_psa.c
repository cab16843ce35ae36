/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* AES and SHA-256 in software. */
#include <mbedtls/aes.h>
#include <psa/crypto.h>

#include "base/board.h"

/* Not through PSA, whose cipher operations take each key's context from the heap. */
bool hopper_board_aes_cbc(const u8 *key, const u8 *bytes, size_t len, u8 *out)
{
	mbedtls_aes_context aes;
	u32 block[4] = { 0 };
	int error;

	mbedtls_aes_init(&aes);
	error = mbedtls_aes_setkey_enc(&aes, key, 8 * HOPPER_KEY_LEN);
	for (size_t at = 0; at < len; at += sizeof(block)) {
		for (int i = 0; i < 4; i++) {
			block[i] ^= HOPPER_UNALIGNED(u32, bytes + at + 4 * i);
		}
		error |= mbedtls_internal_aes_encrypt(&aes, (u8 *)block, (u8 *)block);
	}
	hopper_copy16(out, (u8 *)block);
	mbedtls_aes_free(&aes);
	return !error;
}

bool hopper_board_sha256(const u8 *bytes, size_t len, u8 *digest)
{
	size_t written;

	return psa_hash_compute(PSA_ALG_SHA_256, bytes, len, digest, HOPPER_DIGEST_LEN, &written) ==
	       PSA_SUCCESS;
}
