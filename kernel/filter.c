// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The netfilter hooks: first of all on the way in and last of all on the way out, so that connection tracking, NAT and
 * the host's firewall see only inner packets.
 */
#include <linux/inetdevice.h>
#include <linux/netfilter_arp.h>
#include <linux/netfilter_ipv4.h>
#include <net/addrconf.h>

#include "datapath.h"

static bool is_ours(const struct hopper_context *context, const void *ipv4, const void *ipv6)
{
	return hopper_keyring_has_address(context->keyring, context->family,
					  context->family == HOPPER_IPV4 ? ipv4 : ipv6);
}

static bool is_to_us(const struct hopper_context *context, const struct sk_buff *skb)
{
	return is_ours(context, &ip_hdr(skb)->daddr, &ipv6_hdr(skb)->daddr);
}

static bool is_from_us(const struct hopper_context *context, const struct sk_buff *skb)
{
	return is_ours(context, &ip_hdr(skb)->saddr, &ipv6_hdr(skb)->saddr);
}

static bool device_holds(const struct net_device *dev, const struct hopper_address *address)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	const struct in_ifaddr *held;
	struct in6_addr ipv6;

	if (address->family == HOPPER_IPV6) {
		memcpy(&ipv6, address->bytes, sizeof(ipv6));
		/* Booted with ipv6.disable=1, the kernel has no table to look in. */
		return __in6_dev_get(dev) && ipv6_chk_addr_and_flags(dev_net(dev), &ipv6, dev, false, true, 0);
	}
	if (in_dev)
		in_dev_for_each_ifa_rcu(held, in_dev)
			if (!memcmp(&held->ifa_local, address->bytes, sizeof(held->ifa_local)))
				return true;
	return false;
}

static bool is_protected(const struct hopper_keyring *keyring, const struct net_device *dev)
{
	for (u32 i = 0; i < keyring->summary.address_count; i++)
		if (device_holds(dev, &keyring->addresses[i]))
			return true;
	return false;
}

/* Traffic within the host needs no tag, and a VRF device sees packets that its ports have seen already. */
static bool is_internal(const struct net_device *dev)
{
	return !dev || dev->flags & IFF_LOOPBACK || netif_is_l3_master(dev);
}

static struct hopper_context context_of(struct hopper_node *node, const struct nf_hook_state *state)
{
	return (struct hopper_context){ node, rcu_dereference(node->keyring), state,
					state->pf == NFPROTO_IPV4 ? HOPPER_IPV4 : HOPPER_IPV6 };
}

static struct hopper_link read_head(const struct sk_buff *skb, const struct nf_hook_state *state,
				    struct hopper_head *head)
{
	u32 at = skb_network_offset(skb), len = skb->len - at;
	u16 type = state->pf == NFPROTO_IPV4 ? ETH_P_IP : state->pf == NFPROTO_IPV6 ? ETH_P_IPV6 : ETH_P_ARP;

	if (skb_copy_bits(skb, at, head->bytes, min_t(u32, len, sizeof(*head))))
		len = 0;
	return (struct hopper_link){ .len = len,
				     .type = type,
				     .to_group =
					     skb->pkt_type == PACKET_BROADCAST || skb->pkt_type == PACKET_MULTICAST };
}

static unsigned int admit_untagged(const struct hopper_context *context, const struct sk_buff *skb,
				   const struct hopper_head *head, const struct hopper_link *link)
{
	static const u8 unknown[ETH_ALEN];
	bool ethernet = context->state->in->type == ARPHRD_ETHER && skb_mac_header_was_set(skb) &&
			skb_mac_header_len(skb) >= ETH_HLEN;
	enum hopper_verdict verdict =
		hopper_admit(context->keyring->summary.rates, &context->node->allowances, hopper_rule_of(head, link),
			     ethernet ? eth_hdr(skb)->h_source : unknown, ktime_get_coarse_ns());

	hopper_count(context->node, verdict);
	return hopper_is_drop(verdict) ? NF_DROP : NF_ACCEPT;
}

/* Not inlined, or its buffer would be cleared for every packet. */
static noinline bool may_leave_as_it_is(const struct hopper_context *context, const struct sk_buff *skb)
{
	struct hopper_head head;
	struct hopper_link link = read_head(skb, context->state, &head);
	struct hopper_packet packet;

	/* hopperd and the controller tag their own packets. */
	if (hopper_parse(&head, &link, &packet) == HOPPER_PASSED)
		return !skb->skb_iif && hopper_is_control(packet.epoch) &&
		       hopper_has_controller(&context->keyring->summary.controllers);
	return context->keyring->summary.rates[hopper_rule_of(&head, &link)];
}

static unsigned int ip_in(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = context_of(node, state);
	struct hopper_packet packet;
	enum hopper_verdict verdict;
	struct hopper_link link;
	struct hopper_head head;
	bool to_us;

	if (is_internal(state->in))
		return NF_ACCEPT;
	/*
	 * Linux takes a packet for any of its addresses on any interface, so ours are guarded on all of them. So is
	 * their use as a source: if we forwarded such a packet, we would tag it as our own.
	 */
	to_us = is_to_us(&context, skb);
	if (!to_us && !is_from_us(&context, skb) && !is_protected(context.keyring, state->in))
		return NF_ACCEPT;

	link = read_head(skb, state, &head);
	verdict = hopper_parse(&head, &link, &packet);
	if (verdict == HOPPER_UNTAGGED && (to_us || link.to_group || !is_from_us(&context, skb)))
		return admit_untagged(&context, skb, &head, &link);
	if (verdict != HOPPER_PASSED) {
		hopper_count(node, verdict);
		return NF_DROP;
	}
	/* A host that is also a forwarder leaves transit packets to XDP. */
	if (!to_us && hopper_is_forwarder(&context.keyring->summary))
		return NF_ACCEPT;
	return hopper_receive(&context, skb, &head, &packet);
}

static unsigned int ip_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state);

/*
 * Connection tracking confirms at our priority, before or after us according to which came first. Either way it must
 * have the inner packet, so we run the hooks after ours before tagging. Returns 1 if they let the packet through.
 */
static int run_later_hooks(struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct nf_hook_state copy = *state;
	const struct nf_hook_entries *hooks;

	hooks = state->pf == NFPROTO_IPV4 ? rcu_dereference(state->net->nf.hooks_ipv4[state->hook]) :
					    rcu_dereference(state->net->nf.hooks_ipv6[state->hook]);
	for (u32 i = 0; hooks && i < hooks->num_hook_entries; i++)
		if (hooks->hooks[i].hook == ip_out)
			return nf_hook_slow(skb, &copy, hooks, i + 1);
	return 1;
}

static unsigned int ip_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = context_of(node, state);
	struct hopper_outbound out;
	enum hopper_verdict verdict;

	if (is_internal(state->out))
		return NF_ACCEPT;
	/* What we forward for others is not ours to tag, unless NAT has given it our address. */
	if (!is_from_us(&context, skb) && (skb->skb_iif || !is_protected(context.keyring, state->out)))
		return NF_ACCEPT;

	verdict = hopper_choose_flow(&context, skb, &out);
	if (verdict == HOPPER_PASSED) {
		if (run_later_hooks(skb, state) == 1)
			hopper_send(&context, skb, &out);
		return NF_STOLEN;
	}
	if (verdict == HOPPER_NO_FLOW && may_leave_as_it_is(&context, skb))
		return NF_ACCEPT;
	hopper_count_refusal(&context, &out.packet, verdict);
	if (verdict == HOPPER_TOO_BIG)
		return NF_DROP_ERR(-EMSGSIZE);
	/* connect() gives up at once on this error alone; on any other it retries until it times out. */
	return out.packet.flow.protocol == IPPROTO_TCP ? NF_DROP_ERR(-ECONNREFUSED) : NF_DROP_ERR(-EPERM);
}

static unsigned int arp_in(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = context_of(node, state);
	struct hopper_link link;
	struct hopper_head head;

	if (!is_protected(context.keyring, state->in))
		return NF_ACCEPT;
	link = read_head(skb, state, &head);
	return admit_untagged(&context, skb, &head, &link);
}

static unsigned int arp_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = context_of(node, state);

	if (context.keyring->summary.rates[HOPPER_RULE_ARP] || !is_protected(context.keyring, state->out))
		return NF_ACCEPT;
	hopper_count(node, HOPPER_NO_FLOW);
	return NF_DROP;
}

/* The very first place is bridge netfilter's, whose hook keeps a packet from being seen twice. */
static const struct nf_hook_ops hooks[HOPPER_HOOKS] = {
	{ .hook = ip_in, .pf = NFPROTO_IPV4, .hooknum = NF_INET_PRE_ROUTING, .priority = NF_IP_PRI_FIRST + 1 },
	{ .hook = ip_in, .pf = NFPROTO_IPV6, .hooknum = NF_INET_PRE_ROUTING, .priority = NF_IP_PRI_FIRST + 1 },
	{ .hook = ip_out, .pf = NFPROTO_IPV4, .hooknum = NF_INET_POST_ROUTING, .priority = NF_IP_PRI_LAST },
	{ .hook = ip_out, .pf = NFPROTO_IPV6, .hooknum = NF_INET_POST_ROUTING, .priority = NF_IP_PRI_LAST },
	{ .hook = arp_in, .pf = NFPROTO_ARP, .hooknum = NF_ARP_IN, .priority = NF_IP_PRI_FIRST },
	{ .hook = arp_out, .pf = NFPROTO_ARP, .hooknum = NF_ARP_OUT, .priority = NF_IP_PRI_LAST },
};

int hopper_filter_start(struct hopper_node *node)
{
	for (int i = 0; i < HOPPER_HOOKS; i++) {
		node->hooks[i] = hooks[i];
		node->hooks[i].priv = node;
	}
	return nf_register_net_hooks(node->net, node->hooks, HOPPER_HOOKS);
}

void hopper_filter_stop(struct hopper_node *node)
{
	nf_unregister_net_hooks(node->net, node->hooks, HOPPER_HOOKS);
}
