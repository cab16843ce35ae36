/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The packet filter rules that leave no way around the checks. They run under a spinlock. */
#include <zephyr/net/net_pkt_filter.h>

#include "kinds.h"

struct condition {
	struct npf_test test;
};

/* Wi-Fi's supplicant must talk to the access point before there is a link at all. */
static bool is_wifi_eapol(struct net_if *iface, u16 type)
{
	return type == NET_ETH_PTYPE_EAPOL && hopper_is_wifi(iface);
}

static void tally(atomic_t *count)
{
	if (IS_ENABLED(CONFIG_HOPPER_SHELL)) {
		atomic_inc(count);
	}
}

bool hopper_filters_refuse(struct net_if *iface, u16 type, enum hopper_verdict verdict)
{
	enum hopper_kind kind = hopper_kind_of(iface);

	if (hopper_kind_passes(kind) || is_wifi_eapol(iface, type)) {
		return false;
	}
	tally(&hopper_kind_counts.frames[kind]);
	hopper_packets_count(verdict);
	return true;
}

static bool stops(struct net_if *iface, u16 type, enum hopper_verdict verdict)
{
	if (hopper_filters_refuse(iface, type, verdict)) {
		return true;
	}
	if (is_wifi_eapol(iface, type)) {
		tally(&hopper_kind_counts.eapol);
	} else if (IS_ENABLED(CONFIG_HOPPER_SHELL) &&
		   hopper_kind_of(iface) >= HOPPER_KIND_ETHERNET) {
		tally(&hopper_kind_counts.frames[hopper_kind_of(iface)]);
	}
	return false;
}

static bool stops_arriving(struct npf_test *test, struct net_pkt *pkt)
{
	struct net_if *iface = net_pkt_iface(pkt);
	u16 type = pkt->buffer->len < sizeof(struct net_eth_hdr) ?
			   0 :
			   sys_be16_to_cpu(NET_ETH_HDR(pkt)->type);

	if (hopper_kind_of(iface) == HOPPER_KIND_PORT && !is_wifi_eapol(iface, type)) {
		hopper_packets_queue(pkt);
		return true;
	}
	return stops(iface, type, HOPPER_UNTAGGED);
}

static bool stops_leaving(struct npf_test *test, struct net_pkt *pkt)
{
	return stops(net_pkt_iface(pkt), net_pkt_ll_proto_type(pkt), HOPPER_NO_FLOW);
}

/* The stack takes the contents of an unknown EtherType for IP if they start like it. */
static bool is_unchecked_ip(struct npf_test *test, struct net_pkt *pkt)
{
	enum hopper_kind kind = hopper_kind_of(net_pkt_iface(pkt));
	u16 type = net_pkt_ll_proto_type(pkt);

	if (kind == HOPPER_KIND_OURS || kind == HOPPER_KIND_STACKED) {
		return type && type != HOPPER_TYPE_IPV4 && type != HOPPER_TYPE_IPV6;
	}
	return !hopper_kind_passes(kind);
}

/* A list drops what no rule matches, so ours ends by accepting, until the application appends
 * rules. */
#define RULES(name, drops)                                                     \
	static struct npf_rule name##_accept;                                  \
	static bool name##_is_last(struct npf_test *test, struct net_pkt *pkt) \
	{                                                                      \
		return !sys_slist_peek_next(&name##_accept.node);              \
	}                                                                      \
	static struct condition name##_drops = { .test.fn = drops };           \
	static struct condition name##_last = { .test.fn = name##_is_last };   \
	static NPF_RULE(name##_drop, NET_DROP, name##_drops);                  \
	static NPF_RULE(name##_accept, NET_OK, name##_last)

#define INSTALL(name)                                                 \
	do {                                                          \
		npf_insert_rule(&npf_##name##_rules, &name##_drop);   \
		npf_append_rule(&npf_##name##_rules, &name##_accept); \
	} while (0)

RULES(recv, stops_arriving);
RULES(send, stops_leaving);
#ifdef CONFIG_NET_IPV4
RULES(ipv4_recv, is_unchecked_ip);
#endif
#ifdef CONFIG_NET_IPV6
RULES(ipv6_recv, is_unchecked_ip);
#endif

void hopper_filters_install(void)
{
	INSTALL(recv);
	INSTALL(send);
	IF_ENABLED(CONFIG_NET_IPV4, (INSTALL(ipv4_recv);))
	IF_ENABLED(CONFIG_NET_IPV6, (INSTALL(ipv6_recv);))
}
