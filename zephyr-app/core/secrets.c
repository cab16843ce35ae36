/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "secrets.h"
#include "secret.h"

enum { MARK = 0x80 };

size_t hopper_cut_error(const struct hopper_link *link, const struct hopper_packet *packet)
{
	u8 family = packet->flow.family, *ip = hopper_node.frame + link->at;
	u32 header_len = hopper_ip_header_len(family), len = hopper_shortest_error(family);
	struct hopper_error error;

	if (!hopper_is_icmp(&packet->flow) || packet->fragment_offset) {
		return 0;
	}
	/* Without IPv6's fragment header, if it has one. */
	memcpy(error.bytes, ip, header_len);
	memcpy(error.bytes + header_len, hopper_node.frame + packet->header_at, len - header_len);
	if (family == HOPPER_IPV6) {
		error.bytes[6] = packet->flow.protocol;
	}
	if (!hopper_quotes_payload(error.bytes, family, header_len + packet->payload_len)) {
		return 0;
	}
	hopper_shorten_error(&error, family);
	memcpy(ip, error.bytes, len);
	return link->at + len;
}

static void mark_ipv4(u8 *ip, u8 mark)
{
	u16 before = hopper_get_be(16, ip + 4), checksum = hopper_get_be(16, ip + 10);

	if (hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS && (ip[4] & MARK) != mark) {
		ip[4] ^= MARK;
		/* As in RFC 1624, since the header may have options. */
		checksum = hopper_fold((u16)~checksum + (u16)~before + hopper_get_be(16, ip + 4));
		hopper_put_be(16, ip + 10, (u16)~checksum);
	}
}

static bool mark_ipv6(u8 *ip, size_t len, u8 mark)
{
	u8 next = ip[6];

	for (size_t at = 40; at + 8 <= len; at += 8 + 8 * ip[at + 1]) {
		if (next == HOPPER_PROTO_FRAGMENT) {
			ip[at + 4] = (ip[at + 4] & ~MARK) | mark;
			/* Once it is joined, it could turn out to be a fragment with the other
			 * mark. */
			return !hopper_is_wrapper(ip[at]);
		}
		if (next != HOPPER_PROTO_HOP_BY_HOP && next != HOPPER_PROTO_ROUTING &&
		    next != HOPPER_PROTO_OPTIONS) {
			break;
		}
		next = ip[at];
	}
	return true;
}

bool hopper_mark_fragment(u8 *frame, size_t len, bool decrypted)
{
	u8 mark = decrypted ? MARK : 0;
	size_t at = 14;
	u16 type;

	while (type = hopper_get_be(16, frame + at - 2),
	       (type == HOPPER_TYPE_VLAN || type == HOPPER_TYPE_QINQ) && at < len) {
		at += 4;
	}
	/* The stack goes by the version, and lib/filters.c lets it do so for these three types. */
	if (at + 20 > len || (type && type != HOPPER_TYPE_IPV4 && type != HOPPER_TYPE_IPV6)) {
		return true;
	}
	if (frame[at] >> 4 == 4) {
		mark_ipv4(frame + at, mark);
	}
	return !HOPPER_HAS(IPV6) || frame[at] >> 4 != 6 || mark_ipv6(frame + at, len - at, mark);
}
