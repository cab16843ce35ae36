/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What common/channel/channel.h asks of the platform. */
#include <mbedtls/chachapoly.h>
#include <mbedtls/sha512.h>

#include "channel/channel.h"

static const u8 zero_nonce[12];

/*
 * Not through PSA, which would link SHA-256 too. A failure must give no key that anyone could know.
 * The association then fails, and is tried again.
 */
void hopper_sha512(const u8 *bytes, size_t len, u8 *digest)
{
	if (mbedtls_sha512(bytes, len, digest, 0)) {
		hopper_random(digest, HOPPER_SHA512_LEN);
	}
}

/* Not through PSA, whose key slots and heap have no lock against the application's TLS. */
void hopper_encrypt(const u8 *key, const u8 *associated, size_t associated_len, u8 *text,
		    size_t len)
{
	mbedtls_chachapoly_context cipher;

	mbedtls_chachapoly_init(&cipher);
	if (mbedtls_chachapoly_setkey(&cipher, key) ||
	    mbedtls_chachapoly_encrypt_and_tag(&cipher, len, zero_nonce, associated, associated_len,
					       text, text, text + len)) {
		hopper_wipe(text, len + HOPPER_SEAL_LEN);
	}
	mbedtls_chachapoly_free(&cipher);
}

bool hopper_decrypt(const u8 *key, const u8 *associated, size_t associated_len, u8 *text,
		    size_t len)
{
	mbedtls_chachapoly_context cipher;
	int error;

	mbedtls_chachapoly_init(&cipher);
	error = mbedtls_chachapoly_setkey(&cipher, key) ?:
			mbedtls_chachapoly_auth_decrypt(&cipher, len, zero_nonce, associated,
							associated_len, text + len, text, text);
	mbedtls_chachapoly_free(&cipher);
	return !error;
}
