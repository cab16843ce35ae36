// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the control channel, joining and a seal ask of the platform, from libsodium. */
#include <sodium.h>
#include <stdlib.h>

#include "join/noise.h"
#include "message.h"

static __attribute__((constructor)) void start_sodium(void)
{
	if (sodium_init() < 0)
		abort();
}

void hopper_sha512(const u8 *bytes, size_t len, u8 *digest)
{
	crypto_hash_sha512(digest, bytes, len);
}

void hopper_aead_encrypt(const u8 *key, const u8 *nonce, const u8 *associated, size_t associated_len, u8 *text,
			 size_t len)
{
	crypto_aead_chacha20poly1305_ietf_encrypt_detached(text, text + len, NULL, text, len, associated,
							   associated_len, NULL, nonce, key);
}

bool hopper_aead_decrypt(const u8 *key, const u8 *nonce, const u8 *associated, size_t associated_len, u8 *text,
			 size_t len)
{
	return !crypto_aead_chacha20poly1305_ietf_decrypt_detached(text, NULL, text, len, text + len, associated,
								   associated_len, nonce, key);
}

bool hopper_x25519(const u8 *secret, const u8 *point, u8 *result)
{
	return !crypto_scalarmult_curve25519(result, secret, point);
}

void hopper_chacha20(const u8 *key, const u8 *nonce, u32 counter, u8 *bytes, size_t len)
{
	crypto_stream_chacha20_ietf_xor_ic(bytes, bytes, len, nonce, counter, key);
}

void hopper_poly1305(const u8 *key, const struct hopper_part *parts, u32 count, u8 *out)
{
	crypto_onetimeauth_poly1305_state state;

	crypto_onetimeauth_poly1305_init(&state, key);
	for (; count; count--, parts++)
		crypto_onetimeauth_poly1305_update(&state, parts->bytes, parts->len);
	crypto_onetimeauth_poly1305_final(&state, out);
}

void hopper_random(void *bytes, size_t len)
{
	randombytes_buf(bytes, len);
}
