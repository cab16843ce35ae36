/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* AES and SHA-256 without the crypto drivers. */
#include <psa/crypto.h>

#include "aes128.h"
#include "module.h"

/* PSA would put each key in a slot and on the heap, which have no lock against the application. */
bool hopper_board_aes_cbc(const u8 *key, const u8 *bytes, size_t len, u8 *out)
{
	hopper_aes128_cbc(key, bytes, len, out);
	return !(hopper_crypto_faults & HOPPER_FAULTY_AES);
}

bool hopper_board_sha256(const u8 *bytes, size_t len, u8 *digest)
{
	size_t written;

	return !(hopper_crypto_faults & HOPPER_FAULTY_SHA256) &&
	       psa_hash_compute(PSA_ALG_SHA_256, bytes, len, digest, HOPPER_DIGEST_LEN, &written) ==
		       PSA_SUCCESS;
}
