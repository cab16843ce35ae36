/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A router's ICMP error quotes the tagged packet, in which no IP stack finds its socket. The sender restores it. */
#ifndef HOPPER_QUOTATION_H
#define HOPPER_QUOTATION_H

#include "fields.h"
#include "secret.h"

struct hopper_quotation {
	struct hopper_packet packet; /* the one that it is about; `keyed` only if that is encrypted */
	u8 nonce[12];
	bool is_too_big;
	u8 transport[HOPPER_QUOTED_LEN] __attribute__((aligned(8))); /* its first bytes, as they were on the wire */
	struct hopper_error error __attribute__((aligned(8)));
};

/* For a packet whose ports have been read. */
HOPPER_INLINE bool hopper_is_icmp_error(const struct hopper_packet *packet)
{
	u32 type = packet->destination_port;

	if (packet->flow.family == HOPPER_IPV6)
		return packet->flow.protocol == HOPPER_PROTO_ICMPV6 && type >= 1 && type <= 4;
	return packet->flow.protocol == HOPPER_PROTO_ICMP && (type == 3 || type == 11 || type == 12);
}

/* `len` bytes from our header on are quoted. Returns how many of them came in with the tag, or 0 if they will not do.
 */
HOPPER_INLINE u32 hopper_read_quoted(struct hopper_quotation *quotation, const u8 *header, u32 len)
{
	struct hopper_packet *packet = &quotation->packet;
	const u8 *payload = header + HOPPER_HEADER_LEN + header[3];
	u32 clear = 0;

	if (header[3] > HOPPER_MAX_TAG || !hopper_read_header(packet, header, len) || hopper_is_control(packet->epoch))
		return 0;
	if (packet->flow.protocol == HOPPER_PROTO_FRAGMENT) {
		/* Only the first piece has the ports. */
		if (hopper_get_be(16, payload + 2) & ~1)
			return 0;
		packet->flow.protocol = payload[0];
		clear = HOPPER_FRAGMENT_LEN;
	}
	if (packet->payload_len < clear + HOPPER_QUOTED_LEN)
		return 0;
	HOPPER_UNALIGNED(u64, quotation->transport) = HOPPER_UNALIGNED(u64, payload + clear);
	HOPPER_UNALIGNED(u64, quotation->nonce) = HOPPER_UNALIGNED(u64, header + 4);
	HOPPER_UNALIGNED(u32, quotation->nonce + 8) = HOPPER_UNALIGNED(u32, header + 12);
	packet->keyed = packet->flow;
	packet->keyed.receiver_free = header[HOPPER_HEADER_LEN + HOPPER_TAG_SEAL_LEN];
	packet->keyed.sender_free = header[HOPPER_HEADER_LEN + HOPPER_TAG_SEAL_LEN + 1];
	return HOPPER_HEADER_LEN + packet->tag_len + clear;
}

HOPPER_INLINE bool hopper_read_quotation_in(struct hopper_quotation *quotation, const u8 *ip, u32 len, u8 family)
{
	bool is_v4 = family == HOPPER_IPV4;
	u32 ip_len = hopper_ip_header_len(family), front = 2 * ip_len + HOPPER_ICMP_HEADER_LEN, added;
	const u8 *quoted = ip + ip_len + HOPPER_ICMP_HEADER_LEN;
	u32 content_len = is_v4 ? hopper_get_be(16, quoted + 2) - ip_len : hopper_get_be(16, quoted + 4);
	u8 *icmp = quotation->error.bytes + ip_len;
	struct hopper_flow error = {};

	if (len < front + HOPPER_HEADER_LEN || quoted[is_v4 ? 9 : 6] != HOPPER_IP_PROTOCOL ||
	    ip[is_v4 ? 9 : 6] != (is_v4 ? HOPPER_PROTO_ICMP : HOPPER_PROTO_ICMPV6))
		return false;
	if (is_v4 && (ip[0] != 0x45 || quoted[0] != 0x45 || hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS))
		return false;
	memset(&quotation->packet, 0, sizeof(quotation->packet));
	hopper_read_addresses(&quotation->packet.flow, family, quoted);
	hopper_read_addresses(&error, family, ip);
	added = hopper_read_quoted(quotation, ip + front, len - front);
	if (!added || hopper_prefix_order(family, error.receiver, quotation->packet.flow.sender, 0))
		return false;
	HOPPER_UNROLL
	for (u32 at = 0; at < front; at += 8)
		HOPPER_UNALIGNED(u64, quotation->error.bytes + at) = HOPPER_UNALIGNED(u64, ip + at);
	hopper_write_ip(icmp + HOPPER_ICMP_HEADER_LEN, family, quotation->packet.flow.protocol, content_len - added,
			HOPPER_DONT_FRAGMENT);
	/* The sender's packets must leave room for what we add. */
	quotation->is_too_big = is_v4 ? icmp[0] == 3 && icmp[1] == 4 : icmp[0] == 2;
	if (quotation->is_too_big && hopper_get_be(16, icmp + 6) > added)
		hopper_put_be(16, icmp + 6, hopper_get_be(16, icmp + 6) - added);
	return true;
}

/* For an ICMP error with no tag. False unless it quotes enough of a tagged packet that its receiver has sent. */
HOPPER_OUTLINE int hopper_read_quotation(struct hopper_quotation *quotation, const struct hopper_head *head,
					 const struct hopper_link *link)
{
	if (!quotation || !head || !link)
		return false;
	const u8 *ip = head->bytes + (link->at & 0x1f);
	u32 len = link->len - link->at;

	if (link->type == HOPPER_TYPE_IPV4)
		return hopper_read_quotation_in(quotation, ip, len, HOPPER_IPV4);
	return link->type == HOPPER_TYPE_IPV6 && hopper_read_quotation_in(quotation, ip, len, HOPPER_IPV6);
}

/* Once `transport` is in clear, this makes `error` the shortest one about the packet that was sent. */
HOPPER_INLINE u32 hopper_finish_quotation(struct hopper_quotation *quotation)
{
	u8 family = quotation->packet.flow.family;
	u32 len = hopper_shortest_error(family);

	HOPPER_UNALIGNED(u64, quotation->error.bytes + len - HOPPER_QUOTED_LEN) =
		HOPPER_UNALIGNED(u64, quotation->transport);
	hopper_shorten_error(&quotation->error, family);
	return len;
}

#endif
