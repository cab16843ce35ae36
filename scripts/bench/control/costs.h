/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two ends of a secure channel in one process, with no I/O. Any failure ends the program. */
#ifndef HOPPER_COSTS_H
#define HOPPER_COSTS_H

#include <stddef.h>

/* Both return the bytes that would have travelled. */
struct channel {
	const char *name;
	/* Replaces the association in force. */
	size_t (*associate)(struct channel *channel);
	/* One end seals `len` bytes, and the other opens them. */
	size_t (*exchange)(struct channel *channel, size_t len);
};

enum tls_trust { TLS_CERTIFICATES, TLS_PSK };

struct channel *kiss_channel(void);
struct channel *tls_channel(const char *name, const char *suite, enum tls_trust trust);

#endif
