// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Usage: costs ROUNDS
 * Prints a line for each turn: the channel, a tab, a message's length or 0 for an association, nanoseconds and bytes.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "../bench.h"
#include "costs.h"

enum { ASSOCIATIONS = 20, MESSAGES = 2000 };

static void take_turn(struct channel *channel, size_t len)
{
	int repeat = len ? MESSAGES : ASSOCIATIONS;
	double start = now();
	size_t bytes = 0;

	for (int i = 0; i < repeat; i++)
		bytes += len ? channel->exchange(channel, len) : channel->associate(channel);
	printf("%s\t%zu\t%.0f\t%zu\n", channel->name, len, (now() - start) / repeat, bytes / repeat);
}

int main(int argc, char **argv)
{
	static const size_t lengths[] = { 0, 64, 1024 };
	struct channel *channels[] = {
		kiss_channel(),
		tls_channel("TLS 1.3, certificates, ChaCha20-Poly1305", "TLS_CHACHA20_POLY1305_SHA256",
			    TLS_CERTIFICATES),
		tls_channel("TLS 1.3, certificates, AES-128-GCM", "TLS_AES_128_GCM_SHA256", TLS_CERTIFICATES),
		tls_channel("TLS 1.3, PSK, ChaCha20-Poly1305", "TLS_CHACHA20_POLY1305_SHA256", TLS_PSK),
	};

	if (argc != 2)
		errx(2, "usage: costs ROUNDS");
	for (int rounds = atoi(argv[1]); rounds > 0; rounds--)
		for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++)
			for (size_t j = 0; j < sizeof(channels) / sizeof(*channels); j++)
				take_turn(channels[j], lengths[i]);
	return 0;
}
