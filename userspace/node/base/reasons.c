// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>
#include <string.h>

#include "base/reasons.h"
#include "legacy.h"

enum { ECHO_REPLY = 0, ECHO_REQUEST = 8, ECHO6_REQUEST = 128, ECHO6_REPLY = 129 };

const char *const verdict_names[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };

const char *const usual_causes[HOPPER_VERDICT_COUNT] = {
	[HOPPER_UNTAGGED] = "the sender has no keys, or the policy lacks a legacy rule",
	[HOPPER_MALFORMED] = "a device on the path fragments packets or adds IP options, or another protocol uses "
			     "HOPPER's numbers",
	[HOPPER_UNKNOWN_EPOCH] = "a stale epoch: the sender or this node missed a rekey, or this node has no keys",
	[HOPPER_NO_KEY] = "the destination is not in this node's bundle",
	[HOPPER_WRONG_PORT] = "a port was changed on the path, or a sender tries its keys on another service",
	[HOPPER_BAD_TAG] = "NAT on the path, keys from another domain, or an attack",
	[HOPPER_BAD_SEAL] = "the payload was changed on the path, by a fault or by an attack",
	[HOPPER_REVOKED] = "the flow has left the policy, and the sender still has its old bundle",
	[HOPPER_REPLAY] = "a cloned state folder, a network that duplicates frames, or an attack",
	[HOPPER_NO_ROOM] = "more than 16 instances of one sender in an epoch, or this node is out of memory",
	[HOPPER_UNSOLICITED] = "a reply came late, from another of the server's addresses than the one asked, or from "
			       "another port (see 'reply: any-port'), or an attack",
	[HOPPER_NO_FLOW] = "a missing flow: no flow or legacy rule permits what is sent from here",
	[HOPPER_TOO_BIG] = "the MTU of a route or link cannot hold the tagged packet",
	[HOPPER_RATE_LIMITED] = "a flood of legacy traffic, or too low a 'rate' in its rule",
};

static const struct {
	u16 type;
	const char *name;
} ether_names[] = {
	{ 0x88b8, "goose" }, { 0x88ba, "sampled-values" }, { 0x8892, "profinet" }, { 0x88a4, "ethercat" }, { 0, "llc" },
};

/* hopper/state/samples.py has the same. The numbers are ports, ICMP types or EtherTypes. */
static const struct {
	u8 rule;
	u8 protocol;
	u16 first;
	u16 last;
} rule_numbers[] = {
	{ HOPPER_RULE_ARP, 0, HOPPER_TYPE_ARP, HOPPER_TYPE_ARP },
	{ HOPPER_RULE_LLDP, 0, HOPPER_TYPE_LLDP, HOPPER_TYPE_LLDP },
	{ HOPPER_RULE_PTP, 0, HOPPER_TYPE_PTP, HOPPER_TYPE_PTP },
	{ HOPPER_RULE_IGMP, HOPPER_PROTO_IGMP, 0, 0 },
	{ HOPPER_RULE_VRRP, HOPPER_PROTO_VRRP, 0, 0 },
	{ HOPPER_RULE_OSPF, 89, 0, 0 },
	{ HOPPER_RULE_ICMP_ERRORS, HOPPER_PROTO_ICMP, 3, 3 },
	{ HOPPER_RULE_ICMP_ERRORS, HOPPER_PROTO_ICMP, 11, 12 },
	{ HOPPER_RULE_ICMP_ERRORS, HOPPER_PROTO_ICMPV6, 1, 4 },
	{ HOPPER_RULE_ND, HOPPER_PROTO_ICMPV6, 133, 136 },
	{ HOPPER_RULE_DHCP, HOPPER_PROTO_UDP, 67, 68 },
	{ HOPPER_RULE_DHCP, HOPPER_PROTO_UDP, 546, 547 },
	{ HOPPER_RULE_BGP, HOPPER_PROTO_TCP, 179, 179 },
	{ HOPPER_RULE_BFD, HOPPER_PROTO_UDP, 3784, 3785 },
	{ HOPPER_RULE_BFD, HOPPER_PROTO_UDP, 4784, 4784 },
	{ HOPPER_RULE_RIP, HOPPER_PROTO_UDP, 520, 521 },
};

/* The rule that is meant for such packets. It may ask more of them than a sample shows. */
static enum hopper_rule rule_meant_for(const struct hopper_flow *flow)
{
	bool to_group = hopper_is_multicast(flow->family, flow->receiver);
	u16 port = hopper_get_be(16, flow->port);

	if (flow->family == HOPPER_ETHERNET && !port)
		return memcmp(flow->receiver, "\x01\x80\xc2\0\0", 5) ? HOPPER_RULE_NONE : HOPPER_RULE_STP;
	/* The port is the protocol behind the options, or 0 from a datapath that has not looked. */
	if (flow->family != HOPPER_ETHERNET && flow->protocol == HOPPER_PROTO_HOP_BY_HOP)
		return flow->family == HOPPER_IPV6 && to_group && (!port || port == HOPPER_PROTO_ICMPV6) ?
			       HOPPER_RULE_MLD :
			       HOPPER_RULE_NONE;
	if (flow->protocol == HOPPER_PROTO_UDP && to_group && (port == 319 || port == 320))
		return HOPPER_RULE_PTP;
	for (size_t i = 0; i < sizeof(rule_numbers) / sizeof(*rule_numbers); i++)
		if (rule_numbers[i].protocol == flow->protocol && rule_numbers[i].first <= port &&
		    port <= rule_numbers[i].last)
			return rule_numbers[i].rule;
	return HOPPER_RULE_NONE;
}

const char *legacy_text(const struct hopper_flow *flow, u32 reason)
{
	static const char *const names[] = HOPPER_RULE_NAMES;
	bool has_no_tag = reason == HOPPER_UNTAGGED || reason == HOPPER_NO_FLOW || reason == HOPPER_RATE_LIMITED;
	enum hopper_rule rule = has_no_tag ? rule_meant_for(flow) : HOPPER_RULE_NONE;

	return rule ? names[rule] : NULL;
}

const char *service_text(const struct hopper_flow *flow)
{
	static char text[sizeof("icmpv6/65535 reply")];
	const char *reply = flow->flags & HOPPER_REPLY ? " reply" : "";
	const char *transport = flow->protocol == HOPPER_PROTO_TCP ? "tcp" : "udp";
	bool is_v6 = flow->protocol == HOPPER_PROTO_ICMPV6;
	u16 port = hopper_get_be(16, flow->port);

	for (size_t i = 0; flow->family == HOPPER_ETHERNET && i < sizeof(ether_names) / sizeof(*ether_names); i++)
		if (ether_names[i].type == port)
			return ether_names[i].name;
	if (rule_meant_for(flow) == HOPPER_RULE_MLD)
		return "mld";
	if (flow->family == HOPPER_ETHERNET)
		snprintf(text, sizeof(text), "ether/0x%04x", port);
	else if (hopper_has_ports(flow->protocol) && flow->flags & HOPPER_ANY_PORT)
		snprintf(text, sizeof(text), "%s/any%s", transport, reply);
	else if (hopper_has_ports(flow->protocol))
		snprintf(text, sizeof(text), "%s/%u%s", transport, port, reply);
	else if (flow->protocol != HOPPER_PROTO_ICMP && !is_v6)
		snprintf(text, sizeof(text), "ip/%u", flow->protocol);
	else if (port == (is_v6 ? ECHO6_REQUEST : ECHO_REQUEST))
		return "ping";
	else if (port == (is_v6 ? ECHO6_REPLY : ECHO_REPLY))
		return "ping reply";
	else
		snprintf(text, sizeof(text), "icmp%s/%u", is_v6 ? "v6" : "", port);
	return text;
}

const char *traffic_text(const struct hopper_flow *flow, u32 reason)
{
	static char text[sizeof("icmpv6/65535 reply (icmp-errors)")];
	const char *service = service_text(flow), *rule = legacy_text(flow, reason);

	if (!rule || !strcmp(rule, service))
		return service;
	snprintf(text, sizeof(text), "%s (%s)", service, rule);
	return text;
}
