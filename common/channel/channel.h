/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The node's side of the control channel's cryptography. docs/channel.md has the bytes. */
#ifndef HOPPER_CHANNEL_H
#define HOPPER_CHANNEL_H

#include "platform.h"

enum {
	HOPPER_IDENTIFIER_LEN = 8,
	HOPPER_SECRET_LEN = 32,
	HOPPER_NONCE_LEN = 16,
	HOPPER_SHA512_LEN = 64,
	HOPPER_GREETING_LEN = 46,
	HOPPER_MESSAGE_AT = 18,
	HOPPER_INVITED_AT = 30,
	HOPPER_SEAL_LEN = 16,
	HOPPER_MAX_MESSAGE = 1040,
	HOPPER_MAX_DATAGRAM = HOPPER_MESSAGE_AT + HOPPER_MAX_MESSAGE + HOPPER_SEAL_LEN,
	HOPPER_MAX_SKIP = 128,
};

/* One installation of a node. */
struct hopper_identity {
	u8 identifier[HOPPER_IDENTIFIER_LEN];
	u8 key[HOPPER_SECRET_LEN];
	u32 generation;
	u16 number;
};

/* A generator of iDVVs. `index` is that of the one which `seed` gives. */
struct hopper_direction {
	u8 seed[HOPPER_SECRET_LEN];
	u8 key[HOPPER_SECRET_LEN];
	u32 index;
};

struct hopper_association {
	struct hopper_direction up;
	struct hopper_direction down;
	u8 identifier[HOPPER_IDENTIFIER_LEN];
	u8 name[4];
};

/*
 * Supplied by each platform. The cipher is ChaCha20-Poly1305, in place and with a nonce of 12 bytes. Its tag
 * follows `text`.
 */
void hopper_sha512(const u8 *bytes, size_t len, u8 *digest);
void hopper_aead_encrypt(const u8 *key, const u8 *nonce, const u8 *associated, size_t associated_len, u8 *text,
			 size_t len);
bool hopper_aead_decrypt(const u8 *key, const u8 *nonce, const u8 *associated, size_t associated_len, u8 *text,
			 size_t len);
void hopper_random(void *bytes, size_t len);

/* Writes HOPPER_GREETING_LEN bytes. */
void hopper_channel_hello(const struct hopper_identity *identity, const u8 *nonce, u8 *datagram);
/* Whether this is the controller's call for the present generation. */
bool hopper_channel_is_call(const struct hopper_identity *identity, const u8 *datagram, size_t len);
/*
 * Opens in place an invitation for the present generation and for this address, which is padded to 16 bytes. Returns
 * the length of its contents at HOPPER_INVITED_AT, or 0.
 */
size_t hopper_channel_open_invitation(const struct hopper_identity *identity, const u8 *address, u8 *datagram,
				      size_t len);
/*
 * If this is the welcome that answers `nonce`, gives the association and the next identity. The caller stores that,
 * and forgets the old one, before it seals anything.
 */
bool hopper_channel_associate(const struct hopper_identity *identity, const u8 *nonce, const u8 *datagram, size_t len,
			      struct hopper_association *association, struct hopper_identity *next);

/* Seals the `len` bytes at datagram + HOPPER_MESSAGE_AT in place. Returns the datagram's length. */
size_t hopper_channel_seal(struct hopper_association *association, u8 *datagram, size_t len);
/* Opens it in place. Returns the length of the message at HOPPER_MESSAGE_AT, or 0 with the association unchanged. */
size_t hopper_channel_open(struct hopper_association *association, u8 *datagram, size_t len);

#endif
