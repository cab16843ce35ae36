// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Our channel. common/channel/channel.c is the node's side only, so the controller's is made of the same parts here. */
#include <err.h>
#include <stdlib.h>

#include "channel/channel.h"
#include "costs.h"

enum { WELCOME = 2, NONCE_AT = 14, PROOF_AT = NONCE_AT + HOPPER_NONCE_LEN };

static struct hopper_identity node_identity, controller_identity;
static struct hopper_association node, controller;

static void require(bool holds, const char *what)
{
	if (!holds)
		errx(EXIT_FAILURE, "%s was refused", what);
}

static void write_welcome(const u8 *hello, u8 *welcome)
{
	u8 input[1 + HOPPER_SECRET_LEN + PROOF_AT + HOPPER_NONCE_LEN] = { 'p' }, digest[HOPPER_SHA512_LEN];

	memcpy(welcome, hello, NONCE_AT);
	welcome[1] = WELCOME;
	hopper_random(welcome + NONCE_AT, HOPPER_NONCE_LEN);
	memcpy(input + 1, controller_identity.key, HOPPER_SECRET_LEN);
	memcpy(input + 1 + HOPPER_SECRET_LEN, welcome, PROOF_AT);
	memcpy(input + 1 + HOPPER_SECRET_LEN + PROOF_AT, hello + NONCE_AT, HOPPER_NONCE_LEN);
	hopper_sha512(input, sizeof(input), digest);
	memcpy(welcome + PROOF_AT, digest, HOPPER_GREETING_LEN - PROOF_AT);
}

static void take_welcome(struct hopper_identity *identity, const u8 *nonce, const u8 *welcome,
			 struct hopper_association *association)
{
	struct hopper_identity next;

	require(hopper_channel_associate(identity, nonce, welcome, HOPPER_GREETING_LEN, association, &next),
		"a welcome");
	*identity = next;
}

static size_t exchange(struct channel *channel, size_t len)
{
	static u8 datagram[HOPPER_MAX_DATAGRAM];
	size_t sealed = hopper_channel_seal(&node, datagram, len);

	(void)channel;
	require(hopper_channel_open(&controller, datagram, sealed) == len, "a message");
	return sealed;
}

/* Up to the first sealed message, which is what proves the node's key. */
static size_t associate(struct channel *channel)
{
	u8 nonce[HOPPER_NONCE_LEN], hello[HOPPER_GREETING_LEN], expected[sizeof(hello)], welcome[sizeof(hello)];

	hopper_random(nonce, sizeof(nonce));
	hopper_channel_hello(&node_identity, nonce, hello);
	hopper_channel_hello(&controller_identity, hello + NONCE_AT, expected);
	require(!memcmp(hello, expected, sizeof(hello)), "a hello");
	write_welcome(hello, welcome);
	take_welcome(&controller_identity, nonce, welcome, &controller);
	controller.down = controller.up;
	take_welcome(&node_identity, nonce, welcome, &node);
	return sizeof(hello) + sizeof(welcome) + exchange(channel, 1);
}

struct channel *kiss_channel(void)
{
	static struct channel channel = { "HOPPER", associate, exchange };

	hopper_random(node_identity.key, sizeof(node_identity.key));
	controller_identity = node_identity;
	return &channel;
}
