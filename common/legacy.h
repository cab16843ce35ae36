/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The untagged traffic that a policy can admit. */
#ifndef HOPPER_LEGACY_H
#define HOPPER_LEGACY_H

#include "packet.h"
#include "routing.h"

/* Numbered as in bundles. */
enum hopper_rule {
	HOPPER_RULE_NONE,
	HOPPER_RULE_ARP,
	HOPPER_RULE_ND,
	HOPPER_RULE_IGMP,
	HOPPER_RULE_MLD,
	HOPPER_RULE_ICMP_ERRORS,
	HOPPER_RULE_STP,
	HOPPER_RULE_LLDP,
	HOPPER_RULE_DHCP,
	HOPPER_RULE_VRRP,
	HOPPER_RULE_PTP,
	/* These have a record of their own, so that a node can say whether it knows them. */
	HOPPER_RULE_OSPF,
	HOPPER_RULE_BGP,
	HOPPER_RULE_BFD,
	HOPPER_RULE_RIP,
	HOPPER_RULE_JOIN,
	HOPPER_RULE_CUSTOM,
	HOPPER_RULE_COUNT = 24,
};

#define HOPPER_RULE_NAMES                                                     \
	{ "",	  "arp",  "nd",	 "igmp", "mld", "icmp-errors", "stp", "lldp", \
	  "dhcp", "vrrp", "ptp", "ospf", "bgp", "bfd",	       "rip", "join" }
#define HOPPER_UNLIMITED 0xffffffffu
/* IEEE 802 shares HOPPER_TYPE_JOIN among protocols, by five bytes that follow it. Ours are locally administered. */
#define HOPPER_JOIN_PROTOCOL 0x02484f504aull
/* A node gives a frame of joining this destination when it admits one, since no bridge forwards to that. */
#define HOPPER_NOT_BRIDGED { 0x01, 0x80, 0xc2, 0, 0, 0x02 }

enum {
	HOPPER_CUSTOM_RULES = HOPPER_RULE_COUNT - HOPPER_RULE_CUSTOM,
	HOPPER_MAX_LEGACY_SENDERS = 256,
	/* Added to a rule for a DHCP client, which has no address yet by which the policy could name it. */
	HOPPER_FROM_ANYONE = 0x100,
};

struct hopper_legacy {
	u32 rates[HOPPER_RULE_COUNT]; /* 0 where there is no rule */
	u16 types[HOPPER_CUSTOM_RULES]; /* a custom rule admits an EtherType, */
	u16 ports[HOPPER_CUSTOM_RULES]; /* or the UDP port of a site link */
	u32 restricted; /* a bit for each rule that names its senders */
	u32 sender_count;
};

/* As in bundles. */
struct hopper_legacy_sender {
	u8 rule;
	u8 family;
	u8 address[16];
};

/* Only BPF needs the room: it cannot be told that the count is less. */
struct hopper_legacy_senders {
	struct hopper_legacy_sender all[HOPPER_MAX_LEGACY_SENDERS];
};

HOPPER_INLINE u32 hopper_custom_rule(const u16 *numbers, u16 number)
{
	HOPPER_UNROLL
	for (u32 i = 0; i < HOPPER_CUSTOM_RULES; i++)
		if (number && numbers[i] == number)
			return HOPPER_RULE_CUSTOM + i;
	return HOPPER_RULE_NONE;
}

HOPPER_INLINE bool hopper_has_routing(const struct hopper_legacy *legacy)
{
	return legacy->rates[HOPPER_RULE_OSPF] | legacy->rates[HOPPER_RULE_BGP] | legacy->rates[HOPPER_RULE_BFD] |
	       legacy->rates[HOPPER_RULE_RIP];
}

HOPPER_INLINE bool hopper_is_routing(u32 rule)
{
	return rule >= HOPPER_RULE_OSPF && rule <= HOPPER_RULE_RIP;
}

/* For an IP packet with no options, whose `len` bytes of content follow its header and are at least 8. */
HOPPER_INLINE u32 hopper_rule_of_routing(const u8 *ip, u32 len, u8 family)
{
	bool is_ipv4 = family == HOPPER_IPV4;
	const u8 *content = ip + hopper_ip_header_len(family);
	u8 protocol = ip[is_ipv4 ? 9 : 6], hops = ip[is_ipv4 ? 8 : 7];
	bool unicast = !hopper_is_multicast(family, ip + (is_ipv4 ? 16 : 24));
	/* The x of 224.0.0.x or ff02::x, which no router forwards. */
	u64 group = is_ipv4					  ? hopper_get_be(32, ip + 16) - 0xe0000000 :
		    hopper_get_be(64, ip + 24) == 0xff02ull << 48 ? hopper_get_be(64, ip + 32) :
								    0;

	if (protocol == HOPPER_PROTO_OSPF)
		return hopper_is_ospf(content, len, is_ipv4) && (unicast || group == 5 || group == 6) ?
			       HOPPER_RULE_OSPF :
			       HOPPER_RULE_NONE;
	if (protocol == HOPPER_PROTO_TCP)
		return unicast && hopper_is_bgp(content, len) ? HOPPER_RULE_BGP : HOPPER_RULE_NONE;
	if (protocol != HOPPER_PROTO_UDP)
		return HOPPER_RULE_NONE;
	if (unicast && hopper_is_bfd(content, len, hops))
		return HOPPER_RULE_BFD;
	return (unicast || group == 9) && hopper_is_rip(content, len, is_ipv4) ? HOPPER_RULE_RIP : HOPPER_RULE_NONE;
}

/* `len` is at least UDP's header. */
HOPPER_INLINE u32 hopper_rule_of_udp(const struct hopper_legacy *legacy, const u8 *udp, u32 len, u8 family,
				     bool to_group)
{
	u16 from = hopper_get_be(16, udp), to = hopper_get_be(16, udp + 2);
	u16 server = family == HOPPER_IPV4 ? 67 : 547, client = family == HOPPER_IPV4 ? 68 : 546;
	/* DHCP for IPv4 has a magic number after 236 bytes of BOOTP. */
	bool dhcp = family == HOPPER_IPV6 || (len >= 8 + 240 && hopper_get_be(32, udp + 8 + 236) == 0x63825363);

	if (dhcp && from == client && to == server)
		return HOPPER_RULE_DHCP | HOPPER_FROM_ANYONE;
	if (dhcp && from == server && (to == client || to == server))
		return HOPPER_RULE_DHCP;
	if (to_group && (to == 319 || to == 320) && len >= 8 + 34)
		return HOPPER_RULE_PTP;
	return hopper_custom_rule(legacy->ports, to);
}

HOPPER_INLINE u32 hopper_rule_of_ipv4(const struct hopper_legacy *legacy, const u8 *ip, u32 len)
{
	u32 header_len = (ip[0] & 0xf) * 4, ip_len = hopper_get_be(16, ip + 2);
	bool to_group = hopper_is_multicast(HOPPER_IPV4, ip + 16);
	u32 rule = HOPPER_RULE_NONE;
	u8 type = ip[20];

	if (ip[0] >> 4 != 4 || header_len < 20 || ip_len < header_len + 8 || ip_len > len ||
	    hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS)
		return HOPPER_RULE_NONE;
	if (ip[9] == HOPPER_PROTO_IGMP && ip[8] == 1 && to_group)
		return HOPPER_RULE_IGMP;
	if (header_len != 20)
		return HOPPER_RULE_NONE;
	/* Unreachable, time exceeded, parameter problem. A redirect would change routes. */
	if (ip[9] == HOPPER_PROTO_ICMP && (type == 3 || type == 11 || type == 12))
		return HOPPER_RULE_ICMP_ERRORS;
	if (ip[9] == HOPPER_PROTO_VRRP && ip[8] == 255 && hopper_get_be(32, ip + 16) == 0xe0000012)
		return HOPPER_RULE_VRRP;
	if (ip[9] == HOPPER_PROTO_UDP)
		rule = hopper_rule_of_udp(legacy, ip + 20, ip_len - 20, HOPPER_IPV4, to_group);
	return rule ?: hopper_rule_of_routing(ip, ip_len - 20, HOPPER_IPV4);
}

HOPPER_INLINE u32 hopper_rule_of_ipv6(const struct hopper_legacy *legacy, const u8 *ip, u32 len)
{
	u32 content_len = hopper_get_be(16, ip + 4);
	bool to_group = hopper_is_multicast(HOPPER_IPV6, ip + 24);
	u8 hop_limit = ip[7], type = ip[40];
	u32 rule = HOPPER_RULE_NONE;

	if (ip[0] >> 4 != 6 || content_len < 8 || 40 + content_len > len)
		return HOPPER_RULE_NONE;
	/* Router and neighbour solicitations and advertisements, which no router forwards with this hop limit. */
	if (ip[6] == HOPPER_PROTO_ICMPV6 && hop_limit == 255 && type >= 133 && type <= 136)
		return HOPPER_RULE_ND;
	if (ip[6] == HOPPER_PROTO_ICMPV6 && type >= 1 && type <= 4)
		return HOPPER_RULE_ICMP_ERRORS;
	if (ip[6] == HOPPER_PROTO_VRRP && hop_limit == 255 && hopper_get_be(64, ip + 24) == 0xff02ull << 48 &&
	    hopper_get_be(64, ip + 32) == 0x12)
		return HOPPER_RULE_VRRP;
	if (ip[6] == HOPPER_PROTO_UDP)
		rule = hopper_rule_of_udp(legacy, ip + 40, content_len, HOPPER_IPV6, to_group);
	/* Queries and reports follow eight bytes of hop-by-hop options that hold a router alert. */
	type = ip[48];
	if (ip[6] == HOPPER_PROTO_HOP_BY_HOP && content_len >= 16 && ip[40] == HOPPER_PROTO_ICMPV6 && !ip[41] &&
	    hop_limit == 1 && to_group && ((type >= 130 && type <= 132) || type == 143))
		return HOPPER_RULE_MLD;
	return rule ?: hopper_rule_of_routing(ip, content_len, HOPPER_IPV6);
}

HOPPER_INLINE bool hopper_is_join(const struct hopper_head *head, const struct hopper_link *link)
{
	return link->type == HOPPER_TYPE_JOIN && link->len - link->at >= 8 &&
	       hopper_get_be(64, head->bytes + (link->at & 0x1f)) >> 24 == HOPPER_JOIN_PROTOCOL;
}

/* The rule that could admit this untagged frame, perhaps with HOPPER_FROM_ANYONE. */
HOPPER_OUTLINE int hopper_rule_of(const struct hopper_legacy *legacy, const struct hopper_head *head,
				  const struct hopper_link *link)
{
	if (!legacy || !head || !link)
		return HOPPER_RULE_NONE;
	const u8 *network = head->bytes + (link->at & 0x1f);
	u32 len = link->len - link->at, custom;
	/* 01:80:c2:00:00:0x is for bridges. */
	bool to_bridges = link->at && hopper_get_be(64, head->bytes) >> 20 == 0x0180c200000;

	if (link->type == HOPPER_TYPE_IPV4)
		return hopper_rule_of_ipv4(legacy, network, len);
	if (link->type == HOPPER_TYPE_IPV6)
		return HOPPER_HAS(IPV6) ? hopper_rule_of_ipv6(legacy, network, len) : HOPPER_RULE_NONE;
	/* A request or reply for IPv4 over Ethernet, with room for padding and a trailer but not for cargo. */
	if (link->type == HOPPER_TYPE_ARP)
		return len >= 28 && len <= 64 && hopper_get_be(64, network) - 0x0001080006040001 <= 1 ?
			       HOPPER_RULE_ARP :
			       HOPPER_RULE_NONE;
	if (link->type < HOPPER_TYPE_MIN)
		return to_bridges && len >= 7 && hopper_get_be(32, network) >> 8 == 0x424203 ? HOPPER_RULE_STP :
											       HOPPER_RULE_NONE;
	if (hopper_is_join(head, link))
		return HOPPER_RULE_JOIN;
	custom = hopper_custom_rule(legacy->types, link->type);
	if (custom)
		return custom;
	if (link->type == HOPPER_TYPE_LLDP && to_bridges)
		return HOPPER_RULE_LLDP;
	return link->type == HOPPER_TYPE_PTP && len >= 34 && (network[1] & 0xf) == 2 ? HOPPER_RULE_PTP :
										       HOPPER_RULE_NONE;
}

/* What an untagged frame says of its sender. `ip` is zeros, with no family, for a frame that has none. */
struct hopper_origin {
	u8 ip[16];
	u8 mac[8];
	u32 ifindex;
	u8 family;
} __attribute__((aligned(8)));

HOPPER_INLINE void hopper_read_origin(struct hopper_origin *origin, const struct hopper_head *head,
				      const struct hopper_link *link, const u8 *mac, u32 ifindex)
{
	const u8 *network = head->bytes + (link->at & 0x1f);

	*origin = (struct hopper_origin){ .ifindex = ifindex };
	memcpy(origin->mac, mac, 6);
	if (link->type == HOPPER_TYPE_IPV6) {
		origin->family = HOPPER_IPV6;
		hopper_copy16(origin->ip, network + 8);
	} else if (link->type == HOPPER_TYPE_IPV4 || link->type == HOPPER_TYPE_ARP) {
		origin->family = HOPPER_IPV4;
		HOPPER_UNALIGNED(u32, origin->ip) =
			HOPPER_UNALIGNED(u32, network + (link->type == HOPPER_TYPE_ARP ? 14 : 12));
	}
}

/* Whether the policy has the rule, and for this sender. Either of its addresses will do. */
HOPPER_OUTLINE int hopper_rule_holds(const struct hopper_legacy *legacy, const struct hopper_legacy_senders *senders,
				     u32 rule, const struct hopper_origin *origin)
{
	u32 kind = rule & ~HOPPER_FROM_ANYONE;

	if (!legacy || !origin || kind >= HOPPER_RULE_COUNT || !legacy->rates[kind])
		return false;
	if (rule & HOPPER_FROM_ANYONE || !(legacy->restricted >> kind & 1))
		return true;
	HOPPER_KEEP_LOOP
	for (u32 i = 0; senders && i < HOPPER_MAX_LEGACY_SENDERS && i < legacy->sender_count; i++) {
		const struct hopper_legacy_sender *one = &senders->all[i];
		u64 low = hopper_get_le(64, one->address), high = hopper_get_le(64, one->address + 8);
		u64 from_ip = (low ^ hopper_get_le(64, origin->ip)) | (high ^ hopper_get_le(64, origin->ip + 8)) |
			      (one->family ^ origin->family);
		u64 from_mac = (low ^ hopper_get_le(64, origin->mac)) | (one->family ^ HOPPER_ETHERNET);

		if (one->rule == kind && (!from_ip || !from_mac))
			return true;
	}
	return false;
}

#endif
