// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The hooks for IP and ARP: first of all on the way in and last of all on the way out, so that connection tracking, NAT
 * and the host's firewall see only inner packets.
 */
#include <linux/inetdevice.h>
#include <linux/netfilter_arp.h>
#include <linux/netfilter_ipv4.h>
#include <net/addrconf.h>
#include <net/route.h>

#include "datapath.h"
#include "plain.h"
#include "quotation.h"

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

static bool device_holds(const struct net_device *dev, u8 family, const u8 *address)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	const struct in_ifaddr *held;
	struct in6_addr ipv6;

	if (family == HOPPER_IPV6) {
		memcpy(&ipv6, address, sizeof(ipv6));
		/* Booted with ipv6.disable=1, the kernel has no table to look in. */
		return __in6_dev_get(dev) && ipv6_chk_addr_and_flags(dev_net(dev), &ipv6, dev, false, true, 0);
	}
	if (family == HOPPER_IPV4 && in_dev)
		in_dev_for_each_ifa_rcu(held, in_dev)
			if (!memcmp(&held->ifa_local, address, sizeof(held->ifa_local)))
				return true;
	return false;
}

static int is_named(struct net_device *dev, struct netdev_nested_priv *keyring)
{
	return hopper_keyring_names(keyring->data, dev->name);
}

/* The IP layer sees a named port's packets at the bridge, bond or VLAN device above it. */
bool hopper_is_protected(const struct hopper_keyring *keyring, const struct net_device *dev)
{
	struct netdev_nested_priv named = { .data = (void *)keyring };

	if (keyring->interfaces.count && (hopper_keyring_names(keyring, dev->name) ||
					  netdev_walk_all_lower_dev_rcu((struct net_device *)dev, is_named, &named)))
		return true;
	for (u32 i = 0; i < keyring->summary.address_count; i++)
		if (device_holds(dev, keyring->addresses[i].family, keyring->addresses[i].bytes))
			return true;
	return false;
}

/* Traffic within the host needs no tag, and a VRF device sees packets that its ports have seen already. */
static bool is_internal(const struct net_device *dev)
{
	return !dev || dev->flags & IFF_LOOPBACK || netif_is_l3_master(dev);
}

/* Whether it is the copy of a multicast or broadcast that the stack hands back to this host's own sockets. */
static bool is_loop_copy(const struct sk_buff *skb, const struct nf_hook_state *state)
{
	if (skb->sk || skb->skb_iif)
		return false;
	if (state->pf == NFPROTO_IPV6)
		return state->okfn == dev_loopback_xmit;
	/* Only a copy has lost its owner, but for what a tunnel sends through a socket of the kernel's. */
	return skb_rtable(skb) && skb_rtable(skb)->rt_flags & (RTCF_MULTICAST | RTCF_BROADCAST) && state->sk &&
	       sk_fullsock(state->sk) && !state->sk->sk_kern_sock;
}

/* Not inlined, or its buffer would be cleared for every packet. */
static noinline bool may_leave_as_it_is(const struct hopper_context *context, const struct sk_buff *skb)
{
	struct hopper_packet packet;
	struct hopper_view view;

	hopper_read_view(context, skb, false, &view);
	/* hopperd and the controller tag their own packets. */
	if (hopper_parse(&view.head, &view.link, &packet) == HOPPER_PASSED)
		return !skb->skb_iif && hopper_is_control(packet.epoch) &&
		       hopper_has_controller(&context->keyring->summary.controllers);
	return hopper_is_legacy(context, &view);
}

static unsigned int receive_for_others(const struct hopper_context *context, struct sk_buff *skb,
				       struct hopper_view *view, struct hopper_packet *packet)
{
	const struct hopper_flow *flow = &packet->flow;

	/* A host that is also a forwarder leaves transit packets to XDP. */
	if (hopper_is_forwarder(&context->keyring->summary) && !hopper_keyring_is_member(context->keyring, flow))
		return NF_ACCEPT;
	return hopper_receive(context, skb, view, packet,
			      view->link.to_group || device_holds(context->dev, flow->family, flow->receiver));
}

static unsigned int ip_in(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = hopper_context_of(node, state, state->in);
	struct hopper_packet packet;
	enum hopper_verdict verdict;
	struct hopper_view view;
	bool to_us, in_our_name;
	unsigned int action;

	if (is_internal(state->in))
		return NF_ACCEPT;
	/*
	 * Linux takes a packet for any of its addresses on any interface, so ours are guarded on all of them. So is
	 * their use as a source, at every stage: if we forwarded such a packet, we would tag it as our own.
	 */
	to_us = is_to_us(&context, skb);
	in_our_name = !to_us && is_from_us(&context, skb);
	if (!to_us && !in_our_name && !hopper_is_protected(context.keyring, state->in))
		return NF_ACCEPT;

	hopper_read_view(&context, skb, false, &view);
	verdict = hopper_parse(&view.head, &view.link, &packet);
	/* IPv6 makes its loop copy after we have tagged the packet. */
	if (in_our_name && skb->pkt_type == PACKET_LOOPBACK)
		return verdict == HOPPER_PASSED ? hopper_receive_own(&context, skb, &view, &packet) : NF_ACCEPT;
	if (verdict == HOPPER_MALFORMED)
		return hopper_reject_malformed(&context, &packet, to_us || view.link.to_group);
	if (verdict == HOPPER_PASSED)
		action = to_us ? hopper_receive(&context, skb, &view, &packet, true) :
				 receive_for_others(&context, skb, &view, &packet);
	else if (in_our_name && !view.link.to_group)
		action = hopper_drop(&context, verdict, NULL);
	else
		action = hopper_admit(&context, skb, &view, &packet, to_us || (view.link.to_group && !in_our_name));
	if (action == NF_ACCEPT && to_us && hopper_is_icmp_error(&packet))
		hopper_restore_quotation(&context, skb, &view);
	return action;
}

static unsigned int ip_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state);

static int discard(struct net *net, struct sock *socket, struct sk_buff *skb)
{
	kfree_skb(skb);
	return -EPERM;
}

/*
 * Connection tracking confirms at our priority, before or after us according to which came first. Either way it must
 * have the inner packet, so we run the hooks after ours before tagging. Returns 1 if they let the packet through.
 * One that queues it to user space sends it on untagged, which the next node drops and reports; a secret is lost here.
 */
static int run_later_hooks(struct sk_buff *skb, const struct nf_hook_state *state, bool is_secret)
{
	struct nf_hook_state copy = *state;
	const struct nf_hook_entries *hooks;

	if (is_secret)
		copy.okfn = discard;
	hooks = state->pf == NFPROTO_IPV4 ? rcu_dereference(state->net->nf.hooks_ipv4[state->hook]) :
					    rcu_dereference(state->net->nf.hooks_ipv6[state->hook]);
	for (u32 i = 0; hooks && i < hooks->num_hook_entries; i++)
		if (hooks->hooks[i].hook == ip_out)
			return nf_hook_slow(skb, &copy, hooks, i + 1);
	return 1;
}

/* What we have decrypted is routed on if its address has left this machine, or if its group has a multicast route. */
static unsigned int forward(const struct hopper_context *context, const struct sk_buff *skb)
{
	struct hopper_flow flow = {};

	if (!READ_ONCE(context->node->has_decrypted))
		return NF_ACCEPT;
	hopper_read_addresses(&flow, context->family, skb_network_header(skb));
	if (is_to_us(context, skb) ||
	    (hopper_keyring_is_member(context->keyring, &flow) && hopper_is_protected(context->keyring, context->dev)))
		return hopper_drop(context, HOPPER_NO_FLOW, NULL);
	return NF_ACCEPT;
}

static unsigned int send_untagged(const struct hopper_context *context, const struct sk_buff *skb,
				  const struct hopper_outbound *out)
{
	u32 at = hopper_ip_header_len(context->family);

	hopper_meter_untagged(context, skb, &out->packet, HOPPER_WAY_SENT, at, skb->len - at);
	return NF_ACCEPT;
}

static unsigned int ip_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = hopper_context_of(node, state, state->out);
	struct hopper_outbound out;
	enum hopper_verdict verdict;

	if (is_internal(state->out) || is_loop_copy(skb, state))
		return NF_ACCEPT;
	/* What we forward for others is not ours to tag, unless NAT has given it our address. */
	if (!is_from_us(&context, skb) && (skb->skb_iif || !hopper_is_protected(context.keyring, state->out)))
		return skb->skb_iif ? forward(&context, skb) : NF_ACCEPT;

	verdict = hopper_choose_flow(&context, skb, &out);
	if (READ_ONCE(context.node->has_decrypted) && !hopper_has_ports(out.packet.flow.protocol) &&
	    !hopper_is_encrypted(&out.packet.flow) && !hopper_hide_quotation(&context, skb))
		return hopper_drop(&context, HOPPER_NO_ROOM, &out.packet.flow);
	if (verdict == HOPPER_PASSED) {
		hopper_note_request(&context, &out.packet);
		if (!hopper_tags(&context, &out.packet.flow))
			return send_untagged(&context, skb, &out);
		if (run_later_hooks(skb, state, out.is_secret) == 1)
			hopper_send(&context, skb, &out);
		return NF_STOLEN;
	}
	if (verdict == HOPPER_LEGACY)
		return send_untagged(&context, skb, &out);
	if (verdict != HOPPER_TOO_BIG && !hopper_is_encrypted(&out.packet.flow) && may_leave_as_it_is(&context, skb))
		return NF_ACCEPT;
	if (hopper_refuse(&context, &out, verdict) == NF_ACCEPT) {
		/* A later bundle may bring its flow. */
		hopper_note_request(&context, &out.packet);
		return NF_ACCEPT;
	}
	if (verdict == HOPPER_TOO_BIG)
		return NF_DROP_ERR(-EMSGSIZE);
	/* connect() gives up at once on this error alone; on any other it retries until it times out. */
	return out.packet.flow.protocol == IPPROTO_TCP ? NF_DROP_ERR(-ECONNREFUSED) : NF_DROP_ERR(-EPERM);
}

static unsigned int arp_in_or_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = hopper_context_of(node, state, state->in ?: state->out);
	struct hopper_packet packet;
	struct hopper_view view;

	if (!hopper_is_protected(context.keyring, context.dev))
		return NF_ACCEPT;
	hopper_read_view(&context, skb, context.dev->type == ARPHRD_ETHER, &view);
	if (state->in)
		return hopper_admit(&context, skb, &view, &packet, true);
	if (hopper_is_legacy(&context, &view))
		return NF_ACCEPT;
	hopper_read_plain_ethernet(&packet, &view.head, &view.link);
	hopper_guess_flow(&packet);
	return hopper_reject(&context, HOPPER_NO_FLOW, view.link.at ? &packet.flow : NULL);
}

/* The very first place is bridge netfilter's, whose hook keeps a packet from being seen twice. */
static const struct nf_hook_ops hooks[HOPPER_HOOKS] = {
	{ .hook = ip_in, .pf = NFPROTO_IPV4, .hooknum = NF_INET_PRE_ROUTING, .priority = NF_IP_PRI_FIRST + 1 },
	{ .hook = ip_in, .pf = NFPROTO_IPV6, .hooknum = NF_INET_PRE_ROUTING, .priority = NF_IP_PRI_FIRST + 1 },
	{ .hook = ip_out, .pf = NFPROTO_IPV4, .hooknum = NF_INET_POST_ROUTING, .priority = NF_IP_PRI_LAST },
	{ .hook = ip_out, .pf = NFPROTO_IPV6, .hooknum = NF_INET_POST_ROUTING, .priority = NF_IP_PRI_LAST },
	{ .hook = hopper_bar_offload, .pf = NFPROTO_IPV4, .hooknum = NF_INET_FORWARD, .priority = NF_IP_PRI_FIRST },
	{ .hook = hopper_bar_offload, .pf = NFPROTO_IPV6, .hooknum = NF_INET_FORWARD, .priority = NF_IP_PRI_FIRST },
	{ .hook = arp_in_or_out, .pf = NFPROTO_ARP, .hooknum = NF_ARP_IN, .priority = NF_IP_PRI_FIRST },
	{ .hook = arp_in_or_out, .pf = NFPROTO_ARP, .hooknum = NF_ARP_OUT, .priority = NF_IP_PRI_LAST },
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
