/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What common/channel.h asks of the platform, from PSA. */
#include <psa/crypto.h>
#include <zephyr/logging/log.h>

#include "channel.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

static const u8 zero_nonce[12];

/* A failure must give no key that anyone could know. The association then fails, and is tried
 * again. */
void hopper_sha512(const u8 *bytes, size_t len, u8 *digest)
{
	size_t written;

	if (psa_hash_compute(PSA_ALG_SHA_512, bytes, len, digest, HOPPER_SHA512_LEN, &written) !=
	    PSA_SUCCESS) {
		hopper_random(digest, HOPPER_SHA512_LEN);
	}
}

static bool cipher(bool encrypts, const u8 *key, const u8 *associated, size_t associated_len,
		   u8 *text, size_t len)
{
	const psa_algorithm_t algorithm = PSA_ALG_CHACHA20_POLY1305;
	psa_key_attributes_t attributes = PSA_KEY_ATTRIBUTES_INIT;
	size_t sealed_len = len + HOPPER_SEAL_LEN, written;
	psa_status_t status;
	psa_key_id_t id;

	psa_set_key_type(&attributes, PSA_KEY_TYPE_CHACHA20);
	psa_set_key_algorithm(&attributes, algorithm);
	psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_ENCRYPT | PSA_KEY_USAGE_DECRYPT);
	if (psa_import_key(&attributes, key, HOPPER_SECRET_LEN, &id) != PSA_SUCCESS) {
		LOG_ERR("PSA has no room for a key: see CONFIG_MBEDTLS_HEAP_SIZE");
		return false;
	}
	status = (encrypts ? psa_aead_encrypt : psa_aead_decrypt)(
		id, algorithm, zero_nonce, sizeof(zero_nonce), associated, associated_len, text,
		encrypts ? len : sealed_len, text, encrypts ? sealed_len : len, &written);
	psa_destroy_key(id);
	return status == PSA_SUCCESS;
}

void hopper_encrypt(const u8 *key, const u8 *associated, size_t associated_len, u8 *text,
		    size_t len)
{
	if (!cipher(true, key, associated, associated_len, text, len)) {
		hopper_wipe(text, len + HOPPER_SEAL_LEN);
	}
}

bool hopper_decrypt(const u8 *key, const u8 *associated, size_t associated_len, u8 *text,
		    size_t len)
{
	return cipher(false, key, associated, associated_len, text, len);
}
