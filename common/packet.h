/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reading and writing headers, and the checks that need no epoch. */
#ifndef HOPPER_PACKET_H
#define HOPPER_PACKET_H

#include "suite.h"

enum {
	HOPPER_TYPE_MIN = 0x0600, /* below it, the field is an 802.3 length */
	HOPPER_TYPE_IPV4 = 0x0800,
	HOPPER_TYPE_ARP = 0x0806,
	HOPPER_TYPE_VLAN = 0x8100,
	HOPPER_TYPE_IPV6 = 0x86dd,
	HOPPER_TYPE_QINQ = 0x88a8,
	HOPPER_TYPE_JOIN = 0x88b7,
	HOPPER_TYPE_LLDP = 0x88cc,
	HOPPER_TYPE_PTP = 0x88f7,
	HOPPER_MAX_BROADCASTS = 32,
	HOPPER_IPV4_FRAGMENT_BITS = 0x3fff,
};

/*
 * The start of a frame: enough for Ethernet, two VLAN tags, IPv6, our header, the longest tag that it can claim, a
 * fragment header and TCP. Nothing past the frame's end decides anything.
 */
struct hopper_head {
	u8 bytes[384];
} __attribute__((aligned(8)));

/* Where the network layer starts. A host that is handed an IP packet fills this in by itself. */
struct hopper_link {
	u32 len; /* of the whole frame */
	u16 type;
	u8 at;
	bool to_group;
};

struct hopper_packet {
	struct hopper_flow flow;
	struct hopper_flow keyed; /* with cut addresses, by which keys, windows and revocations go; see fields.h */
	u64 sequence;
	u32 payload_len;
	u32 fragment_id;
	u16 fragment_offset;
	u16 instance;
	u16 source_port;
	u16 destination_port; /* or the ICMP type, or 0 */
	u8 header_at;
	u8 tag_len;
	u8 epoch;
	u8 tcp_flags;
	bool in_pieces; /* the payload starts with a fragment header */
	bool more_pieces;
	bool claims_broadcast; /* it is malformed unless hopper_is_broadcast() holds for its receiver */
};

struct hopper_broadcasts {
	u32 count;
	u8 addresses[HOPPER_MAX_BROADCASTS][4];
};

HOPPER_OUTLINE int hopper_is_broadcast(const struct hopper_broadcasts *broadcasts, const struct hopper_flow *flow)
{
	if (!broadcasts || !flow || flow->family != HOPPER_IPV4)
		return false;
	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_MAX_BROADCASTS && i < broadcasts->count; i++)
		if (hopper_get_le(32, broadcasts->addresses[i]) == hopper_get_le(32, flow->receiver))
			return true;
	return false;
}

HOPPER_INLINE bool hopper_is_to_group(const struct hopper_broadcasts *broadcasts, const struct hopper_flow *flow)
{
	return hopper_is_multicast(flow->family, flow->receiver) || hopper_is_broadcast(broadcasts, flow);
}

HOPPER_INLINE u32 hopper_ip_header_len(u8 family)
{
	return family == HOPPER_IPV4 ? 20 : 40;
}

HOPPER_INLINE u32 hopper_payload_at(const struct hopper_packet *packet)
{
	return packet->header_at + HOPPER_HEADER_LEN + packet->tag_len;
}

/* Whether the packet holds a transport header that its port field answers to. */
HOPPER_INLINE bool hopper_shows_ports(const struct hopper_packet *packet)
{
	return packet->flow.family != HOPPER_ETHERNET && !packet->fragment_offset;
}

/* How much of an encrypted payload stays clear. */
HOPPER_INLINE u32 hopper_clear_len(const struct hopper_packet *packet)
{
	return hopper_is_ethernet(packet->flow.family) ? 2 : packet->in_pieces ? HOPPER_FRAGMENT_LEN : 0;
}

/* The port field that these flags call for. */
HOPPER_INLINE u16 hopper_port_field(const struct hopper_packet *packet, u8 flags)
{
	if (flags & HOPPER_ANY_PORT)
		return 0;
	return flags & HOPPER_REPLY ? packet->source_port : packet->destination_port;
}

/*
 * Names the packet's flow with these flags, unless its protocol cannot have them. A sender tries its encrypted flows in
 * both epochs, and then its clear ones; in each epoch, it tries the port flags from 0 upward.
 */
HOPPER_INLINE bool hopper_try_flags(struct hopper_packet *packet, u32 flags)
{
	if (flags & HOPPER_PORT_FLAGS && !hopper_has_ports(packet->flow.protocol))
		return false;
	packet->keyed.flags = packet->flow.flags = flags;
	hopper_put_be(16, packet->flow.port, hopper_port_field(packet, flags));
	hopper_put_be(16, packet->keyed.port, hopper_port_field(packet, flags));
	return true;
}

HOPPER_INLINE void hopper_parse_link(const struct hopper_head *head, u32 len, struct hopper_link *link)
{
	u32 at = 12;
	u16 type = hopper_get_be(16, head->bytes + at);

	HOPPER_UNROLL
	for (int tags = 0; tags < 2; tags++) {
		if (type != HOPPER_TYPE_VLAN && type != HOPPER_TYPE_QINQ)
			break;
		at += 4;
		type = hopper_get_be(16, head->bytes + at);
	}
	at += 2;
	link->len = len;
	link->type = len < at ? HOPPER_TYPE_VLAN : type;
	link->at = at;
	link->to_group = head->bytes[0] & 1;
}

/* Fills in the family and addresses of a zeroed flow from a whole IP header. */
HOPPER_INLINE void hopper_read_addresses(struct hopper_flow *flow, u8 family, const u8 *ip)
{
	flow->family = family;
	if (family == HOPPER_IPV4) {
		hopper_put_le(64, flow->sender, (u64)hopper_get_le(32, ip + 12));
		hopper_put_le(64, flow->receiver, (u64)hopper_get_le(32, ip + 16));
	} else {
		hopper_copy16(flow->sender, ip + 8);
		hopper_copy16(flow->receiver, ip + 24);
	}
}

/* Reads the ports of packet->flow.protocol from `len` bytes. False if its header is cut short. */
HOPPER_INLINE bool hopper_read_ports(struct hopper_packet *packet, const u8 *transport, u32 len)
{
	u8 protocol = packet->flow.protocol;

	if (hopper_has_ports(protocol)) {
		if (protocol == HOPPER_PROTO_TCP ? len < 20 || len < (transport[12] >> 4) * 4u : len < 8)
			return false;
		packet->source_port = hopper_get_be(16, transport);
		packet->destination_port = hopper_get_be(16, transport + 2);
		if (protocol == HOPPER_PROTO_TCP)
			packet->tcp_flags = transport[13];
	} else if (protocol == HOPPER_PROTO_ICMP || protocol == HOPPER_PROTO_ICMPV6) {
		if (len < 8)
			return false;
		packet->destination_port = transport[0];
	}
	return true;
}

/* These protocols could wrap any other, so no flow has them. */
HOPPER_INLINE bool hopper_is_wrapper(u8 protocol)
{
	return protocol == HOPPER_PROTO_HOP_BY_HOP || protocol == HOPPER_PROTO_ROUTING ||
	       protocol == HOPPER_PROTO_FRAGMENT || protocol == HOPPER_PROTO_AH || protocol == HOPPER_PROTO_OPTIONS ||
	       protocol == HOPPER_IP_PROTOCOL;
}

HOPPER_INLINE bool hopper_read_fragment(struct hopper_packet *packet, const u8 *fragment)
{
	u16 field = hopper_get_be(16, fragment + 2);
	u32 size = packet->payload_len - HOPPER_FRAGMENT_LEN;

	if (packet->payload_len < HOPPER_FRAGMENT_LEN || fragment[1] || field & 0x6)
		return false;
	packet->in_pieces = true;
	packet->flow.protocol = fragment[0];
	packet->fragment_offset = field & ~0x7;
	packet->more_pieces = field & 0x1;
	packet->fragment_id = hopper_get_be(32, fragment + 4);
	if (packet->flow.family == HOPPER_IPV4 && packet->fragment_id > 0xffff)
		return false;
	return packet->fragment_offset + size <= 0xffff && !(packet->more_pieces && size % 8);
}

/* Reads our header from the `len` bytes that the layer below gives it. */
HOPPER_INLINE bool hopper_read_header(struct hopper_packet *packet, const u8 *header, u32 len)
{
	u32 tag_len = header[3];

	if (len < HOPPER_HEADER_LEN + tag_len || (header[0] & ~HOPPER_FLAGS) != HOPPER_VERSION << 4)
		return false;
	/* The flags, the protocol and the port go in as one word, since a flow is hashed and compared by words. */
	hopper_put_le(64, &packet->flow,
		      (hopper_get_le(64, header) & 0xffff00ff0000) | (header[0] & HOPPER_FLAGS) << 8 |
			      packet->flow.family);
	packet->epoch = header[1];
	packet->tag_len = tag_len;
	packet->instance = hopper_get_be(16, header + 6);
	packet->sequence = hopper_get_be(64, header + 8);
	packet->payload_len = len - HOPPER_HEADER_LEN - tag_len;
	return true;
}

HOPPER_INLINE bool hopper_read_ip_mode(struct hopper_packet *packet, const u8 *header, u32 len)
{
	const u8 *transport = header + HOPPER_HEADER_LEN + header[3];

	if (!hopper_read_header(packet, header, len))
		return false;
	len = packet->payload_len;
	if (packet->flow.protocol == HOPPER_PROTO_FRAGMENT) {
		if (!hopper_read_fragment(packet, transport))
			return false;
		transport += HOPPER_FRAGMENT_LEN;
		len -= HOPPER_FRAGMENT_LEN;
	}
	if (hopper_is_wrapper(packet->flow.protocol) ||
	    (packet->flow.flags & HOPPER_PORT_FLAGS && !hopper_has_ports(packet->flow.protocol)))
		return false;
	return packet->fragment_offset || hopper_is_encrypted(&packet->flow) ||
	       hopper_read_ports(packet, transport, len);
}

HOPPER_INLINE bool hopper_read_ipv4(struct hopper_packet *packet, const u8 *ip, u32 len, bool to_group)
{
	u32 ip_len = hopper_get_be(16, ip + 2);

	if (ip[0] != 0x45 || ip_len < 20 || ip_len > len || hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS)
		return false;
	packet->claims_broadcast = to_group && !hopper_is_multicast(HOPPER_IPV4, ip + 16);
	hopper_read_addresses(&packet->flow, HOPPER_IPV4, ip);
	return hopper_read_ip_mode(packet, ip + 20, ip_len - 20);
}

HOPPER_INLINE bool hopper_read_ipv6(struct hopper_packet *packet, const u8 *ip, u32 len, bool to_group)
{
	u32 content_len = hopper_get_be(16, ip + 4);

	if (ip[0] >> 4 != 6 || 40 + content_len > len || (to_group && ip[24] != 0xff))
		return false;
	hopper_read_addresses(&packet->flow, HOPPER_IPV6, ip);
	return hopper_read_ip_mode(packet, ip + 40, content_len);
}

HOPPER_INLINE bool hopper_read_ethernet(struct hopper_packet *packet, const u8 *frame, const u8 *header, u32 len)
{
	u32 content_len = hopper_get_be(16, header + HOPPER_HEADER_LEN + header[3]);

	if (!hopper_read_header(packet, header, len) || packet->flow.flags & HOPPER_PORT_FLAGS ||
	    packet->flow.protocol || 2 + content_len > packet->payload_len)
		return false;
	packet->payload_len = 2 + content_len;
	packet->flow.family = HOPPER_ETHERNET;
	memcpy(packet->flow.receiver, frame, 6);
	memcpy(packet->flow.sender, frame + 6, 6);
	return true;
}

HOPPER_INLINE enum hopper_verdict hopper_parse_inline(const struct hopper_head *head, const struct hopper_link *link,
						      struct hopper_packet *packet)
{
	u32 at = link->at & 0x1f; /* never more than 22; the mask shows it to the BPF verifier */
	u32 len = link->len - at;
	const u8 *network = head->bytes + at;
	bool valid;

	memset(packet, 0, sizeof(*packet));
	if (link->type == HOPPER_TYPE_IPV4 && len > 9 && network[9] == HOPPER_IP_PROTOCOL) {
		packet->header_at = at + 20;
		valid = hopper_read_ipv4(packet, network, len, link->to_group);
	} else if (HOPPER_HAS(IPV6) && link->type == HOPPER_TYPE_IPV6 && len > 6 && network[6] == HOPPER_IP_PROTOCOL) {
		packet->header_at = at + 40;
		valid = hopper_read_ipv6(packet, network, len, link->to_group);
	} else if (HOPPER_HAS(ETHERNET) && link->type == HOPPER_ETHERTYPE) {
		packet->header_at = at;
		valid = hopper_read_ethernet(packet, head->bytes, network, len);
	} else {
		return HOPPER_UNTAGGED;
	}
	return valid ? HOPPER_PASSED : HOPPER_MALFORMED;
}

/* Returns HOPPER_PASSED with `packet` filled in, HOPPER_UNTAGGED or HOPPER_MALFORMED. */
HOPPER_OUTLINE int hopper_parse(const struct hopper_head *head, const struct hopper_link *link,
				struct hopper_packet *packet)
{
	HOPPER_NONNULL(head && link && packet);
	return hopper_parse_inline(head, link, packet);
}

HOPPER_INLINE const u8 *hopper_tag_of(const struct hopper_head *head, const struct hopper_packet *packet)
{
	/* The BPF verifier needs the mask; our header never starts past byte 62. */
	return head->bytes + (packet->header_at & 0x3f) + HOPPER_HEADER_LEN;
}

/*
 * What a receiver puts in an Ethernet-mode frame's type field, or -1. For 802.3 that is the length, and a key for
 * 802.3 must not let its holder choose an EtherType by that way.
 */
HOPPER_INLINE int hopper_original_type(const struct hopper_packet *packet)
{
	u32 type = hopper_get_be(16, packet->flow.port), content_len = packet->payload_len - 2;

	return type >= HOPPER_TYPE_MIN ? (int)type : !type && content_len < HOPPER_TYPE_MIN ? (int)content_len : -1;
}

HOPPER_INLINE void hopper_write_header(u8 *header, const struct hopper_packet *packet)
{
	header[0] = HOPPER_VERSION << 4 | packet->flow.flags;
	header[1] = packet->epoch;
	header[2] = packet->in_pieces ? HOPPER_PROTO_FRAGMENT : packet->flow.protocol;
	header[3] = packet->tag_len;
	memcpy(header + 4, packet->flow.port, 2);
	hopper_put_be(16, header + 6, packet->instance);
	hopper_put_be(64, header + 8, packet->sequence);
}

HOPPER_INLINE void hopper_write_fragment(u8 *fragment, const struct hopper_packet *packet)
{
	fragment[0] = packet->flow.protocol;
	fragment[1] = 0;
	hopper_put_be(16, fragment + 2, packet->fragment_offset | packet->more_pieces);
	hopper_put_be(32, fragment + 4, packet->fragment_id);
}

#endif
