// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>

#include "base/reasons.h"

enum { ECHO_REPLY = 0, ECHO_REQUEST = 8, ECHO6_REQUEST = 128, ECHO6_REPLY = 129 };

const char *const verdict_names[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };

const char *const usual_causes[HOPPER_VERDICT_COUNT] = {
	[HOPPER_UNTAGGED] = "the sender has no keys, or the policy lacks a legacy rule",
	[HOPPER_MALFORMED] = "a device on the path fragments packets or adds IP options",
	[HOPPER_UNKNOWN_EPOCH] = "a stale epoch: the sender or this node missed a rekey, or this node has no keys",
	[HOPPER_NO_KEY] = "the destination is not in this node's bundle",
	[HOPPER_WRONG_PORT] = "a port was changed on the path, or a sender tries its keys on another service",
	[HOPPER_BAD_TAG] = "NAT on the path, keys from another domain, or an attack",
	[HOPPER_BAD_SEAL] = "the payload was changed on the path, by a fault or by an attack",
	[HOPPER_REVOKED] = "the flow has left the policy, and the sender still has its old bundle",
	[HOPPER_REPLAY] = "a cloned state folder, a network that duplicates frames, or an attack",
	[HOPPER_NO_ROOM] = "more than 16 instances of one sender in an epoch, or this node is out of memory",
	[HOPPER_UNSOLICITED] = "a reply came late or from another port (see 'reply: any-port'), or an attack",
	[HOPPER_NO_FLOW] = "a missing flow: the policy does not permit what is sent from here",
	[HOPPER_TOO_BIG] = "the MTU of a route or link cannot hold the tagged packet",
	[HOPPER_RATE_LIMITED] = "a flood of legacy traffic, or too low a 'rate' in its rule",
};

static const struct {
	u16 type;
	const char *name;
} ether_names[] = {
	{ 0x88b8, "goose" }, { 0x88ba, "sampled-values" }, { 0x8892, "profinet" }, { 0x88a4, "ethercat" }, { 0, "llc" },
};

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
