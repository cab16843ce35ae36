/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reading an untagged frame: to tag it, or to say what it was. */
#ifndef HOPPER_PLAIN_H
#define HOPPER_PLAIN_H

#include "packet.h"

/* The whole frame in Ethernet mode. The payload is the content, without the length that goes before it. */
HOPPER_INLINE bool hopper_read_plain_ethernet(struct hopper_packet *packet, const struct hopper_head *head,
					      const struct hopper_link *link)
{
	u32 len = link->len - link->at;
	bool has_length = link->type < HOPPER_TYPE_MIN;

	memset(packet, 0, sizeof(*packet));
	packet->flow.family = HOPPER_ETHERNET;
	memcpy(packet->flow.receiver, head->bytes, 6);
	memcpy(packet->flow.sender, head->bytes + 6, 6);
	packet->destination_port = has_length ? 0 : link->type;
	packet->header_at = link->at;
	packet->payload_len = has_length ? link->type : len;
	return link->len >= link->at && packet->payload_len <= len;
}

HOPPER_INLINE bool hopper_read_plain_ipv4(struct hopper_packet *packet, const u8 *ip, u32 len)
{
	u32 ip_len = hopper_get_be(16, ip + 2), field = hopper_get_be(16, ip + 6);

	if (len < 20)
		return false;
	hopper_read_addresses(&packet->flow, HOPPER_IPV4, ip);
	packet->flow.protocol = ip[9];
	packet->header_at += 20;
	packet->payload_len = ip_len - 20;
	packet->fragment_id = hopper_get_be(16, ip + 4);
	packet->fragment_offset = field << 3;
	packet->more_pieces = field >> 13 & 1;
	packet->in_pieces = field & HOPPER_IPV4_FRAGMENT_BITS;
	return ip[0] == 0x45 && ip_len >= 20 && ip_len <= len;
}

HOPPER_INLINE bool hopper_read_plain_ipv6(struct hopper_packet *packet, const u8 *ip, u32 len)
{
	if (len < 40)
		return false;
	hopper_read_addresses(&packet->flow, HOPPER_IPV6, ip);
	packet->flow.protocol = ip[6];
	packet->header_at += 40;
	packet->payload_len = hopper_get_be(16, ip + 4);
	if (ip[0] >> 4 != 6 || 40 + packet->payload_len > len)
		return false;
	/* No flow carries options, but a sample should tell MLD from whatever else follows them. */
	if (packet->flow.protocol == HOPPER_PROTO_HOP_BY_HOP && packet->payload_len)
		packet->destination_port = ip[40];
	if (packet->flow.protocol != HOPPER_PROTO_FRAGMENT)
		return true;
	if (!hopper_read_fragment(packet, ip + 40))
		return false;
	packet->header_at += HOPPER_FRAGMENT_LEN;
	packet->payload_len -= HOPPER_FRAGMENT_LEN;
	return true;
}

/*
 * Reads IP as IP and all else as Ethernet. The payload starts at `header_at`, past any fragment header, and
 * `in_pieces` marks an IP fragment. False if no flow could carry it; the flow then has what could be read.
 */
HOPPER_OUTLINE int hopper_parse_plain(const struct hopper_head *head, const struct hopper_link *link,
				      struct hopper_packet *packet)
{
	if (!head || !link || !packet)
		return false;
	u32 at = link->at & 0x1f, len = link->len - at;
	bool valid;

	if (link->type != HOPPER_TYPE_IPV4 && link->type != HOPPER_TYPE_IPV6)
		return hopper_read_plain_ethernet(packet, head, link);
	memset(packet, 0, sizeof(*packet));
	packet->header_at = at;
	if (link->type == HOPPER_TYPE_IPV4)
		valid = hopper_read_plain_ipv4(packet, head->bytes + at, len);
	else
		valid = HOPPER_HAS(IPV6) && hopper_read_plain_ipv6(packet, head->bytes + at, len);
	if (!valid || hopper_is_wrapper(packet->flow.protocol) || (packet->more_pieces && packet->payload_len % 8) ||
	    packet->fragment_offset + packet->payload_len > 0xffff)
		return false;
	return packet->fragment_offset ||
	       hopper_read_ports(packet, head->bytes + (packet->header_at & 0x7f), packet->payload_len);
}

/*
 * Names the flow of an untagged packet for a sample. TCP's handshake shows which end is the server. In other packets
 * the lower port is taken for the service's.
 */
HOPPER_INLINE void hopper_guess_flow(struct hopper_packet *packet)
{
	enum { SYN = 0x02, ACK = 0x10 };
	bool reply = hopper_has_ports(packet->flow.protocol) && packet->source_port < packet->destination_port;

	if (packet->tcp_flags & SYN)
		reply = packet->tcp_flags & ACK;
	packet->flow.flags = reply ? HOPPER_REPLY : 0;
	hopper_put_be(16, packet->flow.port, hopper_port_field(packet, packet->flow.flags));
}

#endif
