/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "neighbours.h"
#include "node.h"
#include "rewrite.h"

enum { ARP_LEN = 28, SOLICITATION = 135, ADVERTISEMENT = 136, ADVERTISEMENT_LEN = 32 };

static const u8 *mac_of(u8 family, const u8 *address)
{
	const u8 *record = hopper_find_address(hopper_node.keyring.settings,
					       HOPPER_RECORD_NEIGHBOUR, family, address);

	return record ? record + sizeof(struct hopper_address) : NULL;
}

static void turn_arp(u8 *arp, const u8 *mac)
{
	u32 wanted = hopper_get_be(32, arp + 24);

	arp[7] = 2;
	memcpy(arp + 18, arp + 8, 10);
	memcpy(arp + 8, mac, 6);
	hopper_put_be(32, arp + 14, wanted);
}

static void turn_solicitation(u8 *ip, const u8 *mac)
{
	u32 sum = ADVERTISEMENT_LEN + HOPPER_PROTO_ICMPV6;
	u8 *icmp = ip + 40;

	hopper_put_be(16, ip + 4, ADVERTISEMENT_LEN);
	hopper_copy16(ip + 24, ip + 8);
	hopper_copy16(ip + 8, icmp + 8);
	/* Router, solicited and override; then the option for the target's link-layer address. */
	hopper_put_be(64, icmp, (u64)ADVERTISEMENT << 56 | 0xe0u << 24);
	hopper_put_be(16, icmp + 24, 0x0201);
	memcpy(icmp + 26, mac, 6);
	for (int at = 8; at < 40 + ADVERTISEMENT_LEN; at += 2) {
		sum += hopper_get_be(16, ip + at);
	}
	hopper_put_be(16, icmp + 2, (u16)~hopper_fold(sum));
}

bool hopper_answer_neighbour(const struct hopper_link *link)
{
	u8 *frame = hopper_node.frame, *network = frame + link->at;
	size_t len = link->len - link->at;
	const u8 *mac;

	if (link->type == HOPPER_TYPE_ARP && len >= ARP_LEN && network[7] == 1 &&
	    (mac = mac_of(HOPPER_IPV4, network + 24))) {
		turn_arp(network, mac);
		len = ARP_LEN;
	} else if (HOPPER_HAS(IPV6) && link->type == HOPPER_TYPE_IPV6 && len >= 40 + 24 &&
		   network[6] == HOPPER_PROTO_ICMPV6 && network[40] == SOLICITATION &&
		   (mac = mac_of(HOPPER_IPV6, network + 48))) {
		turn_solicitation(network, mac);
		len = 40 + ADVERTISEMENT_LEN;
	} else {
		return false;
	}
	memcpy(frame, frame + 6, 6);
	memcpy(frame + 6, mac, 6);
	hopper_loop_back(frame, link->at + len);
	return true;
}
