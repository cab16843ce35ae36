/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Addresses as bundles have them, for the system and for people. */
#ifndef HOPPER_ADDRESS_H
#define HOPPER_ADDRESS_H

#include <arpa/inet.h>

#include "protocol.h"

static inline int address_family(u8 family)
{
	return family == HOPPER_IPV4 ? AF_INET : AF_INET6;
}

struct address_text {
	char text[INET6_ADDRSTRLEN];
};

struct address_text address_format(u8 family, const u8 *bytes);

/* The text lasts to the end of the statement. */
#define address_text(family, bytes) (address_format(family, bytes).text)

#endif
