/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Changes to the headers around ours, for whoever tags or strips. */
#ifndef HOPPER_REWRITE_H
#define HOPPER_REWRITE_H

#include "packet.h"

enum {
	HOPPER_DONT_FRAGMENT = 0x4000,
	HOPPER_MORE_FRAGMENTS = 0x2000,
	/* A first piece must hold the longest TCP header. */
	HOPPER_MIN_PIECE = 64,
};

/* A whole TCP header, or a short one with room after it. */
struct hopper_tcp {
	u8 bytes[68];
};

HOPPER_INLINE u16 hopper_fold(u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* Makes an IP header with no options describe `len` bytes of `protocol`. `fragment` is IPv4's field. */
HOPPER_INLINE void hopper_write_ip(u8 *ip, u8 family, u8 protocol, u32 len, u16 fragment)
{
	u32 sum = 0;

	if (family != HOPPER_IPV4) {
		hopper_put_be(16, ip + 4, len);
		ip[6] = protocol;
		return;
	}
	hopper_put_be(16, ip + 2, 20 + len);
	hopper_put_be(16, ip + 6, fragment);
	ip[9] = protocol;
	hopper_put_be(16, ip + 10, 0);
	HOPPER_UNROLL
	for (int at = 0; at < 20; at += 2)
		sum += hopper_get_be(16, ip + at);
	hopper_put_be(16, ip + 10, (u16)~hopper_fold(sum));
}

/* Whether it is less than a whole datagram. */
HOPPER_INLINE bool hopper_is_partial(const struct hopper_packet *packet)
{
	return packet->fragment_offset || packet->more_pieces;
}

/*
 * Makes the headers before ours describe the packet that was sent, or an IP fragment of it, and returns how much of the
 * payload must go with our header and tag. IPv6 keeps our fragment header, which has its layout.
 */
HOPPER_INLINE u32 hopper_restore_headers(u8 *network, const struct hopper_packet *packet)
{
	bool partial = hopper_is_partial(packet), keeps_header = partial && packet->flow.family == HOPPER_IPV6;
	u32 skipped = packet->in_pieces && !keeps_header ? HOPPER_FRAGMENT_LEN : 0;
	u16 fragment = packet->fragment_offset / 8 | (packet->more_pieces ? HOPPER_MORE_FRAGMENTS : 0);

	if (hopper_is_ethernet(packet->flow.family)) {
		hopper_put_be(16, network - 2, hopper_original_type(packet));
		return 2;
	}
	if (partial && !keeps_header)
		hopper_put_be(16, network + 4, packet->fragment_id);
	hopper_write_ip(network, packet->flow.family, keeps_header ? HOPPER_PROTO_FRAGMENT : packet->flow.protocol,
			packet->payload_len - skipped, partial ? fragment : HOPPER_DONT_FRAGMENT);
	return skipped;
}

/* How much payload a tagged IP packet holds within `mtu`; it may be negative. */
HOPPER_INLINE int hopper_payload_room(const struct hopper_packet *packet, u32 mtu)
{
	return mtu - hopper_ip_header_len(packet->flow.family) - HOPPER_HEADER_LEN - packet->tag_len;
}

/* How much of a datagram each piece but the last carries, or 0 if that would be too little. */
HOPPER_INLINE u32 hopper_piece_len(const struct hopper_packet *packet, u32 mtu)
{
	int room = hopper_payload_room(packet, mtu) - HOPPER_FRAGMENT_LEN;

	return room < HOPPER_MIN_PIECE ? 0 : room & ~7;
}

/* The MSS with which full segments fit `mtu` under a tag of this length. */
HOPPER_INLINE u32 hopper_largest_mss(u8 family, u32 mtu, u32 tag_len)
{
	return (mtu < HOPPER_MIN_MTU ? HOPPER_MIN_MTU : mtu) - hopper_ip_header_len(family) - HOPPER_HEADER_LEN -
	       tag_len - 20;
}

/* Lowers the MSS that a SYN offers, so that TCP needs no help from ICMP. It touches only the header's own bytes. */
HOPPER_OUTLINE int hopper_clamp_mss(struct hopper_tcp *tcp, u32 largest)
{
	HOPPER_NONNULL(tcp);
	enum { FLAGS_AT = 13, SYN = 2, CHECKSUM_AT = 16, END = 0, NOTHING = 1, MSS = 2, MSS_LEN = 4 };
	u32 end = (tcp->bytes[12] >> 4) * 4, next = 20;

	/* Every byte gets a turn, which the BPF verifier finds easier than jumps by a length. */
	HOPPER_KEEP_LOOP
	for (u32 at = 20; at <= 60 - MSS_LEN && at + MSS_LEN <= end && tcp->bytes[FLAGS_AT] & SYN; at++) {
		u8 *option = tcp->bytes + at;
		u16 offered = hopper_get_be(16, option + 2), change;

		if (at != next)
			continue;
		if (option[0] == END || (option[0] == MSS && (option[1] != MSS_LEN || offered <= largest)))
			break;
		next += option[0] == NOTHING ? 1 : option[1];
		if (option[0] != MSS)
			continue;
		hopper_put_be(16, option + 2, largest);
		/* At an odd offset the two bytes count in the checksum the other way round. */
		change = at % 2 ? __builtin_bswap16(offered - largest) : offered - largest;
		hopper_put_be(16, tcp->bytes + CHECKSUM_AT,
			      hopper_fold(hopper_get_be(16, tcp->bytes + CHECKSUM_AT) + change));
		break;
	}
	return 0;
}

#endif
