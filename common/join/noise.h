/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The initiator's side of Noise_XK_25519_ChaChaPoly_SHA512, after revision 34 of the Noise Protocol Framework. */
#ifndef HOPPER_NOISE_H
#define HOPPER_NOISE_H

#include "channel/channel.h"

enum {
	HOPPER_POINT_LEN = 32,
	/* Where the payload lies in each message. Its seal follows it. */
	HOPPER_NOISE_FIRST_AT = HOPPER_POINT_LEN,
	HOPPER_NOISE_SECOND_AT = HOPPER_POINT_LEN,
	HOPPER_NOISE_THIRD_AT = HOPPER_POINT_LEN + HOPPER_SEAL_LEN,
	/* The most in the prologue, and in the payloads of the first two messages. */
	HOPPER_NOISE_SHORT = 32,
};

struct hopper_key_pair {
	u8 secret[HOPPER_SECRET_LEN];
	u8 point[HOPPER_POINT_LEN];
};

/* After the third message, only `up` and `down` are left. */
struct hopper_noise {
	u8 chain[HOPPER_SHA512_LEN];
	u8 hash[HOPPER_SHA512_LEN];
	u8 key[HOPPER_SECRET_LEN];
	u8 ephemeral[HOPPER_SECRET_LEN];
	u8 their_ephemeral[HOPPER_POINT_LEN];
	u8 up[HOPPER_SECRET_LEN];
	u8 down[HOPPER_SECRET_LEN];
};

/* Supplied by each platform. X25519 is that of RFC 7748, which clamps the secret, and fails if the result is zero. */
bool hopper_x25519(const u8 *secret, const u8 *point, u8 *result);

/* Works out the point that belongs to a secret. */
bool hopper_key_pair_complete(struct hopper_key_pair *pair);

/* These three work in place, on a payload of `len` bytes. They return the message's length, or 0. */
size_t hopper_noise_write_first(struct hopper_noise *noise, const char *prologue, const u8 *theirs, const u8 *ephemeral,
				u8 *message, size_t len);
size_t hopper_noise_write_third(struct hopper_noise *noise, const struct hopper_key_pair *ours, u8 *message,
				size_t len);
size_t hopper_noise_write(const struct hopper_noise *noise, u64 number, u8 *message, size_t len);

/* These two take the message's length, and leave its payload in place. A failure leaves `noise` as it was. */
bool hopper_noise_read_second(struct hopper_noise *noise, u8 *message, size_t len);
bool hopper_noise_read(const struct hopper_noise *noise, u64 number, u8 *message, size_t len);

#endif
