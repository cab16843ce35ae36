/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The packet filter rules that leave no way around the checks. They run under a spinlock. */
#include <zephyr/net/net_pkt_filter.h>

#include "module.h"

struct condition {
	struct npf_test test;
};

static bool is_on_port(struct npf_test *test, struct net_pkt *pkt)
{
	return net_pkt_iface(pkt) == hopper_ports[0] ||
	       net_pkt_iface(pkt) == hopper_ports[HOPPER_PORTS - 1];
}

static bool divert(struct npf_test *test, struct net_pkt *pkt)
{
	if (!is_on_port(test, pkt)) {
		return false;
	}
	hopper_packets_queue(pkt);
	return true;
}

/* The stack takes the contents of an unknown EtherType for IP if they start like it. */
static bool is_unchecked_ip(struct npf_test *test, struct net_pkt *pkt)
{
	u16 type = net_pkt_ll_proto_type(pkt);

	return is_on_port(test, pkt) ||
	       (type && type != HOPPER_TYPE_IPV4 && type != HOPPER_TYPE_IPV6);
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

RULES(recv, divert);
RULES(send, is_on_port);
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
