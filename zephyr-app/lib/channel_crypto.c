/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What common/channel and common/join ask of the platform. The cipher is common/'s, since PSA's key
 * slots and heap have no lock against the application's TLS.
 */
#include <psa/crypto.h>

#include "channel/channel.h"
#include "message.h"
#include "module.h"

enum { BLOCK = 16 };

static const u8 zeros[BLOCK];

/* A failure must give no key that anyone could know. The association then fails. */
void hopper_sha512(const u8 *bytes, size_t len, u8 *digest)
{
	size_t written;

	if (hopper_crypto_faults & HOPPER_FAULTY_SHA512 ||
	    psa_hash_compute(PSA_ALG_SHA_512, bytes, len, digest, HOPPER_SHA512_LEN, &written) !=
		    PSA_SUCCESS) {
		hopper_random(digest, HOPPER_SHA512_LEN);
	}
}

/* RFC 8439, section 2.8. */
static void authenticate(const u8 *key, const u8 *nonce, const u8 *associated,
			 size_t associated_len, const u8 *text, size_t len, u8 *seal)
{
	u8 lengths[BLOCK], one_time_key[HOPPER_SECRET_LEN] = { 0 };
	const struct hopper_part parts[] = {
		{ associated, associated_len }, { zeros, -associated_len % BLOCK }, { text, len },
		{ zeros, -len % BLOCK },	{ lengths, sizeof(lengths) },
	};

	hopper_put_le(64, lengths, associated_len);
	hopper_put_le(64, lengths + 8, len);
	hopper_chacha20(key, nonce, 0, one_time_key, sizeof(one_time_key));
	hopper_poly1305(one_time_key, parts, ARRAY_SIZE(parts), seal);
	hopper_wipe(one_time_key, sizeof(one_time_key));
}

void hopper_aead_encrypt(const u8 *key, const u8 *nonce, const u8 *associated,
			 size_t associated_len, u8 *text, size_t len)
{
	hopper_chacha20(key, nonce, 1, text, len);
	authenticate(key, nonce, associated, associated_len, text, len, text + len);
}

bool hopper_aead_decrypt(const u8 *key, const u8 *nonce, const u8 *associated,
			 size_t associated_len, u8 *text, size_t len)
{
	u8 seal[HOPPER_SEAL_LEN];

	authenticate(key, nonce, associated, associated_len, text, len, seal);
	if (!hopper_seal_matches(text + len, seal)) {
		return false;
	}
	hopper_chacha20(key, nonce, 1, text, len);
	return true;
}
