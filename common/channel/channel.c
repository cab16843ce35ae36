// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "channel.h"

enum { VERSION = 1 };
enum type { HELLO = 1, WELCOME, CALL, SEALED, INVITATION };
enum { IDENTIFIER_AT = 2, GENERATION_AT = 10, NONCE_AT = 14, PROOF_AT = 30, NAME_AT = 10, INDEX_AT = 14 };
enum { PROOF_LEN = HOPPER_GREETING_LEN - PROOF_AT };

static const u8 no_nonce[HOPPER_NONCE_LEN];

/* The first `out_len` bytes of H(label ‖ key ‖ middle ‖ nonce). With no middle, there is no nonce either. */
static void derive(char label, const u8 *key, const u8 *middle, size_t middle_len, const u8 *nonce, u8 *out,
		   size_t out_len)
{
	u8 input[1 + HOPPER_SECRET_LEN + PROOF_AT + HOPPER_NONCE_LEN], digest[HOPPER_SHA512_LEN];
	size_t len = 1 + HOPPER_SECRET_LEN;

	input[0] = label;
	memcpy(input + 1, key, HOPPER_SECRET_LEN);
	if (middle) {
		memcpy(input + len, middle, middle_len);
		memcpy(input + len + middle_len, nonce, HOPPER_NONCE_LEN);
		len += middle_len + HOPPER_NONCE_LEN;
	}
	hopper_sha512(input, len, digest);
	memcpy(out, digest, out_len);
	hopper_wipe(input, sizeof(input));
	hopper_wipe(digest, sizeof(digest));
}

static void write_start(u8 *datagram, enum type type, const u8 *identifier)
{
	datagram[0] = VERSION;
	datagram[1] = type;
	memcpy(datagram + IDENTIFIER_AT, identifier, HOPPER_IDENTIFIER_LEN);
}

static void write_greeting(u8 *datagram, enum type type, const struct hopper_identity *identity, const u8 *nonce,
			   const u8 *extra)
{
	write_start(datagram, type, identity->identifier);
	hopper_put_be(32, datagram + GENERATION_AT, identity->generation);
	memcpy(datagram + NONCE_AT, nonce, HOPPER_NONCE_LEN);
	derive('p', identity->key, datagram, PROOF_AT, extra, datagram + PROOF_AT, PROOF_LEN);
}

/* Writes the greeting that we would expect, and compares in constant time. */
static bool is_greeting(const u8 *datagram, size_t len, enum type type, const struct hopper_identity *identity,
			const u8 *extra)
{
	u8 expected[HOPPER_GREETING_LEN];
	volatile u8 difference = 0;

	if (len != sizeof(expected) || datagram[1] != type)
		return false;
	write_greeting(expected, type, identity, type == CALL ? no_nonce : datagram + NONCE_AT, extra);
	for (size_t i = 0; i < sizeof(expected); i++)
		difference |= expected[i] ^ datagram[i];
	hopper_wipe(expected, sizeof(expected));
	return !difference;
}

void hopper_channel_hello(const struct hopper_identity *identity, const u8 *nonce, u8 *datagram)
{
	write_greeting(datagram, HELLO, identity, nonce, no_nonce);
}

bool hopper_channel_is_call(const struct hopper_identity *identity, const u8 *datagram, size_t len)
{
	return is_greeting(datagram, len, CALL, identity, no_nonce);
}

size_t hopper_channel_open_invitation(const struct hopper_identity *identity, const u8 *address, u8 *datagram,
				      size_t len)
{
	u8 expected[NONCE_AT], key[HOPPER_SECRET_LEN];
	bool opens;

	write_start(expected, INVITATION, identity->identifier);
	hopper_put_be(32, expected + GENERATION_AT, identity->generation);
	if (len <= HOPPER_INVITED_AT + HOPPER_SEAL_LEN || len > HOPPER_MAX_DATAGRAM ||
	    memcmp(datagram, expected, sizeof(expected)))
		return 0;
	len -= HOPPER_INVITED_AT + HOPPER_SEAL_LEN;
	derive('i', identity->key, datagram, HOPPER_INVITED_AT, address, key, sizeof(key));
	opens = hopper_aead_decrypt(key, no_nonce, datagram, HOPPER_INVITED_AT, datagram + HOPPER_INVITED_AT, len);
	hopper_wipe(key, sizeof(key));
	return opens ? len : 0;
}

static void start_direction(struct hopper_direction *direction, char label, const u8 *key, const u8 *ours,
			    const u8 *theirs)
{
	u8 both[2 * HOPPER_SECRET_LEN];

	derive(label, key, ours, HOPPER_NONCE_LEN, theirs, both, sizeof(both));
	memcpy(direction->seed, both, HOPPER_SECRET_LEN);
	memcpy(direction->key, both + HOPPER_SECRET_LEN, HOPPER_SECRET_LEN);
	direction->index = 0;
	hopper_wipe(both, sizeof(both));
}

bool hopper_channel_associate(const struct hopper_identity *identity, const u8 *nonce, const u8 *datagram, size_t len,
			      struct hopper_association *association, struct hopper_identity *next)
{
	if (!is_greeting(datagram, len, WELCOME, identity, nonce))
		return false;
	start_direction(&association->up, 'u', identity->key, nonce, datagram + NONCE_AT);
	start_direction(&association->down, 'd', identity->key, nonce, datagram + NONCE_AT);
	memcpy(association->identifier, identity->identifier, HOPPER_IDENTIFIER_LEN);
	memcpy(association->name, datagram + NONCE_AT, sizeof(association->name));
	*next = *identity;
	next->generation++;
	derive('n', identity->key, NULL, 0, NULL, next->key, sizeof(next->key));
	return true;
}

/* Gives the next iDVV, and leaves a seed from which it cannot be had again. */
static void advance(struct hopper_direction *direction, u8 *value)
{
	u8 input[2 * HOPPER_SECRET_LEN], digest[HOPPER_SHA512_LEN];

	memcpy(input, direction->seed, HOPPER_SECRET_LEN);
	memcpy(input + HOPPER_SECRET_LEN, direction->key, HOPPER_SECRET_LEN);
	hopper_sha512(input, sizeof(input), digest);
	memcpy(value, digest, HOPPER_SECRET_LEN);
	memcpy(input + HOPPER_SECRET_LEN, value, HOPPER_SECRET_LEN);
	hopper_sha512(input, sizeof(input), digest);
	memcpy(direction->seed, digest, HOPPER_SECRET_LEN);
	direction->index++;
	hopper_wipe(input, sizeof(input));
	hopper_wipe(digest, sizeof(digest));
}

static void write_sealed_start(u8 *datagram, const struct hopper_association *association)
{
	write_start(datagram, SEALED, association->identifier);
	memcpy(datagram + NAME_AT, association->name, sizeof(association->name));
}

size_t hopper_channel_seal(struct hopper_association *association, u8 *datagram, size_t len)
{
	u8 value[HOPPER_SECRET_LEN];

	write_sealed_start(datagram, association);
	hopper_put_be(32, datagram + INDEX_AT, association->up.index);
	advance(&association->up, value);
	hopper_aead_encrypt(value, no_nonce, datagram, HOPPER_MESSAGE_AT, datagram + HOPPER_MESSAGE_AT, len);
	hopper_wipe(value, sizeof(value));
	return HOPPER_MESSAGE_AT + len + HOPPER_SEAL_LEN;
}

size_t hopper_channel_open(struct hopper_association *association, u8 *datagram, size_t len)
{
	u8 expected[INDEX_AT], value[HOPPER_SECRET_LEN];
	struct hopper_direction ahead;
	u32 skipped;

	write_sealed_start(expected, association);
	if (len <= HOPPER_MESSAGE_AT + HOPPER_SEAL_LEN || len > HOPPER_MAX_DATAGRAM ||
	    memcmp(datagram, expected, sizeof(expected)))
		return 0;
	/* An earlier index wraps round to a large number. */
	skipped = hopper_get_be(32, datagram + INDEX_AT) - association->down.index;
	if (skipped > HOPPER_MAX_SKIP)
		return 0;

	ahead = association->down;
	do
		advance(&ahead, value);
	while (skipped--);
	len -= HOPPER_MESSAGE_AT + HOPPER_SEAL_LEN;
	if (hopper_aead_decrypt(value, no_nonce, datagram, HOPPER_MESSAGE_AT, datagram + HOPPER_MESSAGE_AT, len))
		association->down = ahead;
	else
		len = 0;
	hopper_wipe(&ahead, sizeof(ahead));
	hopper_wipe(value, sizeof(value));
	return len;
}
