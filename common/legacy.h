/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The untagged traffic that a policy can admit, and its rate limit. */
#ifndef HOPPER_LEGACY_H
#define HOPPER_LEGACY_H

#include "packet.h"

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
	HOPPER_RULE_COUNT,
};

#define HOPPER_RULE_NAMES { "", "arp", "nd", "igmp", "mld", "icmp-errors", "stp", "lldp" }
#define HOPPER_UNLIMITED 0xffffffffu
#define HOPPER_SECOND 1000000000u

enum { HOPPER_RATE_BUCKET_BITS = 6 };

/* For each rule and bucket of senders, the time in nanoseconds at which its allowance is whole again. */
struct hopper_allowances {
	u64 whole_at[HOPPER_RULE_COUNT][1 << HOPPER_RATE_BUCKET_BITS];
};

HOPPER_INLINE enum hopper_rule hopper_rule_of_ipv4(const u8 *ip, u32 len)
{
	u32 header_len = (ip[0] & 0xf) * 4, ip_len = hopper_get_be(16, ip + 2);
	u8 type = ip[header_len];

	if (ip[0] >> 4 != 4 || header_len < 20 || ip_len < header_len + 8 || ip_len > len ||
	    hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS)
		return HOPPER_RULE_NONE;
	if (ip[9] == HOPPER_PROTO_IGMP && ip[8] == 1 && ip[16] >> 4 == 0xe)
		return HOPPER_RULE_IGMP;
	/* Unreachable, time exceeded, parameter problem. A redirect would change routes. */
	if (ip[9] == HOPPER_PROTO_ICMP && header_len == 20 && (type == 3 || type == 11 || type == 12))
		return HOPPER_RULE_ICMP_ERRORS;
	return HOPPER_RULE_NONE;
}

HOPPER_INLINE enum hopper_rule hopper_rule_of_ipv6(const u8 *ip, u32 len)
{
	u32 content_len = hopper_get_be(16, ip + 4);
	u8 hop_limit = ip[7], type = ip[40];

	if (ip[0] >> 4 != 6 || content_len < 8 || 40 + content_len > len)
		return HOPPER_RULE_NONE;
	/* Router and neighbour solicitations and advertisements, which no router forwards with this hop limit. */
	if (ip[6] == HOPPER_PROTO_ICMPV6 && hop_limit == 255 && type >= 133 && type <= 136)
		return HOPPER_RULE_ND;
	if (ip[6] == HOPPER_PROTO_ICMPV6 && type >= 1 && type <= 4)
		return HOPPER_RULE_ICMP_ERRORS;
	/* Queries and reports follow eight bytes of hop-by-hop options that hold a router alert. */
	type = ip[48];
	if (ip[6] == HOPPER_PROTO_HOP_BY_HOP && content_len >= 16 && ip[40] == HOPPER_PROTO_ICMPV6 && !ip[41] &&
	    hop_limit == 1 && ip[24] == 0xff && ((type >= 130 && type <= 132) || type == 143))
		return HOPPER_RULE_MLD;
	return HOPPER_RULE_NONE;
}

/* The rule that could admit this untagged frame. */
HOPPER_OUTLINE int hopper_rule_of(const struct hopper_head *head, const struct hopper_link *link)
{
	HOPPER_NONNULL(head && link);
	const u8 *network = head->bytes + (link->at & 0x1f);
	u32 len = link->len - link->at;
	/* 01:80:c2:00:00:0x is for bridges. */
	bool to_bridges = link->at && hopper_get_be(64, head->bytes) >> 20 == 0x0180c200000;

	if (link->type == HOPPER_TYPE_IPV4)
		return hopper_rule_of_ipv4(network, len);
	if (HOPPER_HAS(IPV6) && link->type == HOPPER_TYPE_IPV6)
		return hopper_rule_of_ipv6(network, len);
	/* A request or reply for IPv4 over Ethernet, with room for padding and a trailer but not for cargo. */
	if (link->type == HOPPER_TYPE_ARP && len >= 28 && len <= 64 &&
	    hopper_get_be(64, network) - 0x0001080006040001 <= 1)
		return HOPPER_RULE_ARP;
	if (link->type < HOPPER_TYPE_MIN && to_bridges && len >= 7 && hopper_get_be(32, network) >> 8 == 0x424203)
		return HOPPER_RULE_STP;
	if (link->type == HOPPER_TYPE_LLDP && to_bridges)
		return HOPPER_RULE_LLDP;
	return HOPPER_RULE_NONE;
}

/*
 * Judges an untagged frame from the MAC address `sender`. A sender may use a second's allowance at once. CPUs share
 * the buckets with no lock: a race admits one more frame, and a flood only reads.
 */
HOPPER_INLINE enum hopper_verdict hopper_admit(const u32 *rates, struct hopper_allowances *allowances, u64 rule,
					       const u8 *sender, u64 now)
{
	u32 mixed = (hopper_get_be(32, sender + 2) ^ hopper_get_be(16, sender)) * 0x9e3779b1u;
	u64 *whole_at, next;
	u32 rate;

	if (rule >= HOPPER_RULE_COUNT)
		return HOPPER_UNTAGGED;
	rate = rates[rule];
	if (!rate)
		return HOPPER_UNTAGGED;
	if (rate == HOPPER_UNLIMITED)
		return HOPPER_LEGACY;
	whole_at = &allowances->whole_at[rule][mixed >> (32 - HOPPER_RATE_BUCKET_BITS)];
	next = (*whole_at > now ? *whole_at : now) + HOPPER_SECOND / rate;
	if (next > now + HOPPER_SECOND)
		return HOPPER_RATE_LIMITED;
	*whole_at = next;
	return HOPPER_LEGACY;
}

#endif
