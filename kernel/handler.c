// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Our protocol in the IP stack: ICMP errors about tagged packets, and tagged packets that filter.c did not take. */
#include <linux/icmp.h>
#include <net/ip6_route.h>
#include <net/protocol.h>
#include <net/route.h>

#include "datapath.h"

/*
 * A control packet, of which raw sockets have had their copies, or one for a local address that we hold no keys for.
 * The stack would answer with an ICMP error.
 */
static int handle_packet(struct sk_buff *skb)
{
	struct hopper_node *node = hopper_node_of(dev_net(skb->dev));

	if (pskb_may_pull(skb, HOPPER_HEADER_LEN) && hopper_is_control(skb->data[1])) {
		consume_skb(skb);
		return 0;
	}
	/* Below `enforce`, the filter has counted what it could not strip. */
	if (node && hopper_node_stage(node, rcu_dereference(node->keyring)) == HOPPER_ENFORCE)
		hopper_count(node, HOPPER_NO_KEY);
	kfree_skb(skb);
	return 0;
}

/* The routing table keeps the lower MTU for that destination, and has the floor. */
static int handle_ipv4_error(struct sk_buff *skb, u32 mtu)
{
	if (icmp_hdr(skb)->type == ICMP_DEST_UNREACH && icmp_hdr(skb)->code == ICMP_FRAG_NEEDED)
		ipv4_update_pmtu(skb, dev_net(skb->dev), mtu, 0, HOPPER_IP_PROTOCOL);
	return 0;
}

static int handle_ipv6_error(struct sk_buff *skb, struct inet6_skb_parm *control, u8 type, u8 code, int offset,
			     __be32 mtu)
{
	struct net *net = dev_net(skb->dev);

	if (type == ICMPV6_PKT_TOOBIG)
		ip6_update_pmtu(skb, net, mtu, 0, 0, sock_net_uid(net, NULL));
	return 0;
}

static const struct net_protocol ipv4_protocol = {
	.handler = handle_packet,
	.err_handler = handle_ipv4_error,
	.no_policy = true,
};

static const struct inet6_protocol ipv6_protocol = {
	.handler = handle_packet,
	.err_handler = handle_ipv6_error,
	.flags = INET6_PROTO_NOPOLICY | INET6_PROTO_FINAL,
};

int __init hopper_handler_init(void)
{
	if (inet_add_protocol(&ipv4_protocol, HOPPER_IP_PROTOCOL))
		goto err_taken;
	if (!inet6_add_protocol(&ipv6_protocol, HOPPER_IP_PROTOCOL))
		return 0;
	inet_del_protocol(&ipv4_protocol, HOPPER_IP_PROTOCOL);
err_taken:
	pr_err("another module handles IP protocol %d\n", HOPPER_IP_PROTOCOL);
	return -EBUSY;
}

void hopper_handler_exit(void)
{
	inet6_del_protocol(&ipv6_protocol, HOPPER_IP_PROTOCOL);
	inet_del_protocol(&ipv4_protocol, HOPPER_IP_PROTOCOL);
}
