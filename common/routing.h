/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Telling the routing protocols' packets, so narrowly that none can reach another service. `len` is at least 8. */
#ifndef HOPPER_ROUTING_H
#define HOPPER_ROUTING_H

#include "platform.h"

enum { HOPPER_PROTO_OSPF = 89 };

/* Version 2 or 3, from a hello to an acknowledgement. A virtual link crosses routers, so any TTL will do. */
HOPPER_INLINE bool hopper_is_ospf(const u8 *ospf, u32 len, bool is_ipv4)
{
	return len >= (is_ipv4 ? 24 : 16) && ospf[0] == (is_ipv4 ? 2 : 3) && ospf[1] >= 1 && ospf[1] <= 5;
}

/* What comes from the server's port must be an answer, with ACK or a bare RST, so it opens no connection. */
HOPPER_INLINE bool hopper_is_bgp(const u8 *tcp, u32 len)
{
	enum { PORT = 179, FIRST_CLIENT_PORT = 1024, SYN = 0x02, RST = 0x04, ACK = 0x10 };
	u16 from = hopper_get_be(16, tcp), to = hopper_get_be(16, tcp + 2);
	bool answers = tcp[13] & ACK || (tcp[13] & (SYN | RST)) == RST;

	return len >= 20 && (to == PORT || (from == PORT && to >= FIRST_CLIENT_PORT && answers));
}

/*
 * An echo holds what its sender likes, and comes back through the neighbour's router. The RFCs ask for a source port
 * from 49152 on, which BIRD does not keep to.
 */
HOPPER_INLINE bool hopper_is_bfd(const u8 *udp, u32 len, u8 hops)
{
	enum { SINGLE_HOP = 3784, ECHO_PORT = 3785, MULTIHOP = 4784 };
	bool is_control = len >= 8 + 24 && udp[8] >> 5 == 1;
	u16 to = hopper_get_be(16, udp + 2);

	return to == ECHO_PORT ? hops >= 254 : is_control && (to == MULTIHOP || (to == SINGLE_HOP && hops == 255));
}

/* A request or a response from one router to another. RIPng has only version 1. */
HOPPER_INLINE bool hopper_is_rip(const u8 *udp, u32 len, bool is_ipv4)
{
	u16 port = is_ipv4 ? 520 : 521;

	return hopper_get_be(16, udp) == port && hopper_get_be(16, udp + 2) == port && len >= 8 + 4 &&
	       (udp[8] == 1 || udp[8] == 2) && (udp[9] == 1 || (is_ipv4 && udp[9] == 2));
}

#endif
