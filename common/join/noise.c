// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "noise.h"

enum {
	HASH_LEN = HOPPER_SHA512_LEN,
	BLOCK_LEN = 128,
	NONCE_LEN = 12,
	MOST_HASHED = HOPPER_NOISE_SHORT + HOPPER_SEAL_LEN
};

static void hash_padded(const u8 *key, u8 padding, const u8 *bytes, size_t len, u8 *digest)
{
	u8 input[BLOCK_LEN + HASH_LEN + 1];

	for (u32 i = 0; i < BLOCK_LEN; i++)
		input[i] = (i < HASH_LEN ? key[i] : 0) ^ padding;
	memcpy(input + BLOCK_LEN, bytes, len);
	hopper_sha512(input, BLOCK_LEN + len, digest);
	hopper_wipe(input, sizeof(input));
}

static void hmac(const u8 *key, const u8 *bytes, size_t len, u8 *digest)
{
	hash_padded(key, 0x36, bytes, len, digest);
	hash_padded(key, 0x5c, digest, HASH_LEN, digest);
}

/* HKDF with two outputs: the next chaining key, and the cipher's key. */
static void derive(struct hopper_noise *noise, const u8 *material, size_t len)
{
	u8 extracted[HASH_LEN], output[HASH_LEN + 1] = { 1 };

	hmac(noise->chain, material, len, extracted);
	hmac(extracted, output, 1, output);
	memcpy(noise->chain, output, HASH_LEN);
	output[HASH_LEN] = 2;
	hmac(extracted, output, sizeof(output), output);
	memcpy(noise->key, output, sizeof(noise->key));
	hopper_wipe(extracted, sizeof(extracted));
	hopper_wipe(output, sizeof(output));
}

static bool mix_agreement(struct hopper_noise *noise, const u8 *secret, const u8 *point)
{
	u8 shared[HOPPER_POINT_LEN];
	bool agreed = hopper_x25519(secret, point, shared);

	if (agreed)
		derive(noise, shared, sizeof(shared));
	hopper_wipe(shared, sizeof(shared));
	return agreed;
}

static void mix_hash(u8 *hash, const void *bytes, size_t len)
{
	u8 input[HASH_LEN + MOST_HASHED];

	memcpy(input, hash, HASH_LEN);
	memcpy(input + HASH_LEN, bytes, len);
	hopper_sha512(input, HASH_LEN + len, hash);
}

static size_t seal(const u8 *key, u64 number, const u8 *hash, u8 *text, size_t len)
{
	u8 nonce[NONCE_LEN] = { 0 };

	hopper_put_le(64, nonce + 4, number);
	hopper_aead_encrypt(key, nonce, hash, hash ? HASH_LEN : 0, text, len);
	return len + HOPPER_SEAL_LEN;
}

static bool unseal(const u8 *key, u64 number, const u8 *hash, u8 *text, size_t len)
{
	u8 nonce[NONCE_LEN] = { 0 };

	hopper_put_le(64, nonce + 4, number);
	return len >= HOPPER_SEAL_LEN &&
	       hopper_aead_decrypt(key, nonce, hash, hash ? HASH_LEN : 0, text, len - HOPPER_SEAL_LEN);
}

static bool point_of(const u8 *secret, u8 *point)
{
	static const u8 base[HOPPER_POINT_LEN] = { 9 };

	return hopper_x25519(secret, base, point);
}

bool hopper_key_pair_complete(struct hopper_key_pair *pair)
{
	return point_of(pair->secret, pair->point);
}

size_t hopper_noise_write_first(struct hopper_noise *noise, const char *prologue, const u8 *theirs, const u8 *ephemeral,
				u8 *message, size_t len)
{
	static const char name[] = "Noise_XK_25519_ChaChaPoly_SHA512";
	u8 *payload = message + HOPPER_NOISE_FIRST_AT;

	memset(noise, 0, sizeof(*noise));
	memcpy(noise->hash, name, sizeof(name));
	memcpy(noise->chain, name, sizeof(name));
	memcpy(noise->ephemeral, ephemeral, sizeof(noise->ephemeral));
	if (len > HOPPER_NOISE_SHORT || strlen(prologue) > HOPPER_NOISE_SHORT || !point_of(ephemeral, message) ||
	    !mix_agreement(noise, ephemeral, theirs))
		return 0;
	mix_hash(noise->hash, prologue, strlen(prologue));
	mix_hash(noise->hash, theirs, HOPPER_POINT_LEN);
	mix_hash(noise->hash, message, HOPPER_POINT_LEN);
	len = seal(noise->key, 0, noise->hash, payload, len);
	mix_hash(noise->hash, payload, len);
	return HOPPER_NOISE_FIRST_AT + len;
}

bool hopper_noise_read_second(struct hopper_noise *noise, u8 *message, size_t len)
{
	u8 *payload = message + HOPPER_NOISE_SECOND_AT, before[HASH_LEN];
	struct hopper_noise next;
	bool is_authentic;

	if (len < HOPPER_NOISE_SECOND_AT || (len -= HOPPER_NOISE_SECOND_AT) > MOST_HASHED)
		return false;
	next = *noise;
	memcpy(next.their_ephemeral, message, HOPPER_POINT_LEN);
	mix_hash(next.hash, message, HOPPER_POINT_LEN);
	memcpy(before, next.hash, HASH_LEN);
	mix_hash(next.hash, payload, len);
	is_authentic = mix_agreement(&next, next.ephemeral, message) && unseal(next.key, 0, before, payload, len);
	if (is_authentic)
		*noise = next;
	hopper_wipe(&next, sizeof(next));
	return is_authentic;
}

/* Nothing uses the hash after this, so the last payload is not mixed into it, and may be long. */
size_t hopper_noise_write_third(struct hopper_noise *noise, const struct hopper_key_pair *ours, u8 *message, size_t len)
{
	memcpy(message, ours->point, HOPPER_POINT_LEN);
	mix_hash(noise->hash, message, seal(noise->key, 1, noise->hash, message, HOPPER_POINT_LEN));
	if (!mix_agreement(noise, ours->secret, noise->their_ephemeral))
		return 0;
	len = seal(noise->key, 0, noise->hash, message + HOPPER_NOISE_THIRD_AT, len);
	derive(noise, message, 0);
	memcpy(noise->up, noise->chain, sizeof(noise->up));
	memcpy(noise->down, noise->key, sizeof(noise->down));
	hopper_wipe(noise, offsetof(struct hopper_noise, up));
	return HOPPER_NOISE_THIRD_AT + len;
}

size_t hopper_noise_write(const struct hopper_noise *noise, u64 number, u8 *message, size_t len)
{
	return seal(noise->up, number, NULL, message, len);
}

bool hopper_noise_read(const struct hopper_noise *noise, u64 number, u8 *message, size_t len)
{
	return unseal(noise->down, number, NULL, message, len);
}
