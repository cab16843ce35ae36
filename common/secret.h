/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Keeping what a receiver has decrypted from leaving it again in the clear. */
#ifndef HOPPER_SECRET_H
#define HOPPER_SECRET_H

#include "rewrite.h"

enum { HOPPER_ICMP_HEADER_LEN = 8, HOPPER_QUOTED_LEN = 8, HOPPER_ICMPV6_REDIRECT = 137 };

/* Whether a receiver drops it at every stage, and under a bypass. `flow` is as far as it could be read. */
HOPPER_INLINE bool hopper_is_always_dropped(const struct hopper_flow *flow, enum hopper_verdict verdict)
{
	return verdict == HOPPER_BAD_SEAL || hopper_is_encrypted(flow);
}

/* The length of an IP packet that quotes an IP header and 8 bytes. */
HOPPER_INLINE u32 hopper_shortest_error(u8 family)
{
	return 2 * hopper_ip_header_len(family) + HOPPER_ICMP_HEADER_LEN + HOPPER_QUOTED_LEN;
}

/*
 * Whether an untagged IP packet of `len` bytes is an ICMP error that quotes more than that. An error about a tagged
 * packet repeats only what was on the wire.
 */
HOPPER_INLINE bool hopper_quotes_payload(const u8 *ip, u8 family, u32 len)
{
	const u8 *icmp = ip + hopper_ip_header_len(family), *quoted = icmp + HOPPER_ICMP_HEADER_LEN;

	if (len <= hopper_shortest_error(family))
		return false;
	if (family == HOPPER_IPV6)
		return ip[6] == HOPPER_PROTO_ICMPV6 &&
		       (icmp[0] < 128 ? quoted[6] != HOPPER_IP_PROTOCOL : icmp[0] == HOPPER_ICMPV6_REDIRECT);
	/* Unreachable, source quench, redirect, time exceeded and parameter problem. */
	return ip[0] == 0x45 && ip[9] == HOPPER_PROTO_ICMP && !(hopper_get_be(16, ip + 6) & 0x1fff) && icmp[0] <= 12 &&
	       (1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12) >> icmp[0] & 1 && quoted[0] == 0x45 &&
	       quoted[9] != HOPPER_IP_PROTOCOL;
}

struct hopper_error {
	u8 bytes[2 * 40 + HOPPER_ICMP_HEADER_LEN + HOPPER_QUOTED_LEN];
};

/* Makes such an error's headers describe the shortest one. The caller then cuts the packet to that length. */
HOPPER_OUTLINE int hopper_shorten_error(struct hopper_error *error, u32 family)
{
	HOPPER_NONNULL(error);
	enum { REDIRECT = 5, UNREACHABLE6 = 1, TIME_EXCEEDED6 = 3, OPTIONS_AT = 80, UNKNOWN_OPTION = 253 };
	bool is_v6 = family == HOPPER_IPV6;
	u32 at = hopper_ip_header_len(family), end = hopper_shortest_error(family);
	u32 sum = is_v6 ? end - at + HOPPER_PROTO_ICMPV6 : 0;
	u8 *icmp = error->bytes + at;

	/* RFC 4884 puts the quotation's length here if extensions follow it. */
	if (is_v6 ? icmp[0] == UNREACHABLE6 || icmp[0] == TIME_EXCEEDED6 : icmp[0] != REDIRECT)
		icmp[is_v6 ? 4 : 5] = 0;
	/* A redirect quotes in an option, and needs none. One that its receiver skips fills the 16 bytes that stay. */
	if (is_v6 && icmp[0] == HOPPER_ICMPV6_REDIRECT) {
		hopper_put_be(64, error->bytes + OPTIONS_AT, (u64)UNKNOWN_OPTION << 56 | 2ull << 48);
		hopper_put_be(64, error->bytes + OPTIONS_AT + 8, 0);
	}
	hopper_put_be(16, icmp + 2, 0);
	/* ICMPv6's checksum also covers the two addresses before it. */
	HOPPER_KEEP_LOOP
	for (u32 i = is_v6 ? 8 : at; i < end; i += 2)
		sum += hopper_get_be(16, error->bytes + i);
	hopper_put_be(16, icmp + 2, (u16)~hopper_fold(sum));
	hopper_write_ip(error->bytes, family, is_v6 ? HOPPER_PROTO_ICMPV6 : HOPPER_PROTO_ICMP, end - at, 0);
	return 0;
}

#endif
