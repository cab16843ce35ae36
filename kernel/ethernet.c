// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Ethernet mode: the frames that are neither IP nor ARP, on the devices that have the host's MAC address. */
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <net/sch_generic.h>

#include "datapath.h"
#include "plain.h"

/* Every Ethernet device has one, since its address and its master can change at any time. */
struct port {
	struct list_head list;
	struct nf_hook_ops hooks[2];
	struct rcu_head rcu;
};

static bool is_for_filter(u16 type)
{
	return type == ETH_P_IP || type == ETH_P_IPV6 || type == ETH_P_ARP;
}

/* A port's frames are seen at its bridge or bond. A VRF takes only IP from its ports. */
static bool is_guarded(const struct hopper_keyring *keyring, struct net_device *dev)
{
	return hopper_keyring_has_address(keyring, HOPPER_ETHERNET, dev->dev_addr) &&
	       (!netdev_master_upper_dev_get_rcu(dev) || netif_is_l3_slave(dev));
}

static noinline unsigned int receive_frame(const struct hopper_context *context, struct sk_buff *skb)
{
	struct hopper_packet packet;
	enum hopper_verdict verdict;
	struct hopper_view view;

	hopper_read_view(context, skb, true, &view);
	if (is_for_filter(view.link.type))
		return NF_ACCEPT;
	verdict = hopper_parse(&view.head, &view.link, &packet);
	if (verdict == HOPPER_UNTAGGED)
		return hopper_admit(context, skb, &view, &packet, skb->pkt_type != PACKET_OTHERHOST);
	if (verdict != HOPPER_PASSED)
		return hopper_reject_malformed(context, &packet, skb->pkt_type != PACKET_OTHERHOST);
	return hopper_receive(context, skb, &view, &packet, skb->pkt_type != PACKET_OTHERHOST);
}

static unsigned int frame_in(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = hopper_context_of(node, state, state->in);

	if (is_for_filter(ntohs(skb->protocol)) || !is_guarded(context.keyring, state->in))
		return NF_ACCEPT;
	return receive_frame(&context, skb);
}

/* Our header goes behind the VLAN tags that are in the frame. One that the driver is to add stays with the skb. */
static unsigned int tag_frame(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out)
{
	u32 at = out->packet.header_at, len = out->packet.payload_len;
	u32 added = HOPPER_HEADER_LEN + out->packet.tag_len + sizeof(__be16);

	if (skb_shared(skb) || hopper_make_room(skb, out, context->dev->needed_headroom + added) ||
	    (skb->ip_summed == CHECKSUM_PARTIAL && skb_checksum_help(skb)))
		return hopper_drop(context, HOPPER_NO_ROOM, &out->packet.flow);
	skb_trim(skb, at + len);
	skb_push(skb, added);
	memmove(skb->data, skb->data + added, at);
	hopper_put_be(16, skb->data + at - sizeof(__be16), HOPPER_ETHERTYPE);
	hopper_put_be(16, skb->data + at + added - sizeof(__be16), len);
	skb_reset_mac_header(skb);
	skb_set_network_header(skb, at);
	skb_set_transport_header(skb, at);
	skb->protocol = eth_hdr(skb)->h_proto;
	qdisc_skb_cb(skb)->pkt_len = skb->len;
	return hopper_seal(context, out, skb->data + at, sizeof(__be16) + len) ? NF_ACCEPT : NF_DROP;
}

static noinline unsigned int send_frame(const struct hopper_context *context, struct sk_buff *skb)
{
	enum hopper_verdict verdict = HOPPER_NO_FLOW;
	struct hopper_outbound out = {};
	struct hopper_view view;

	hopper_read_view(context, skb, true, &view);
	if (is_for_filter(view.link.type))
		return NF_ACCEPT;
	if (hopper_parse_plain(&view.head, &view.link, &out.packet))
		verdict = hopper_find_flow(context, &out);
	else
		out.is_secret = hopper_keyring_has_secrets(context->keyring, &out.packet.flow);
	if (verdict == HOPPER_LEGACY) {
		hopper_meter(context, &out.packet, HOPPER_WAY_SENT, out.packet.payload_len);
		return NF_ACCEPT;
	}
	if (verdict != HOPPER_PASSED)
		return !hopper_is_encrypted(&out.packet.flow) && hopper_is_legacy(context, &view) ?
			       NF_ACCEPT :
			       hopper_refuse(context, &out, HOPPER_NO_FLOW);
	if (skb_is_gso(skb) || HOPPER_HEADER_LEN + out.packet.tag_len + sizeof(__be16) + out.packet.payload_len >
				       min_t(u32, READ_ONCE(context->dev->mtu), U16_MAX))
		return hopper_refuse(context, &out, HOPPER_TOO_BIG);
	hopper_meter(context, &out.packet, HOPPER_WAY_SENT, out.packet.payload_len);
	return hopper_tags(context, &out.packet.flow) ? tag_frame(context, skb, &out) : NF_ACCEPT;
}

static unsigned int frame_out(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct hopper_context context = hopper_context_of(node, state, state->out);

	/* By the frame itself: a packet socket can put any type in skb->protocol. */
	if ((skb_headlen(skb) >= ETH_HLEN && is_for_filter(ntohs(skb_eth_hdr(skb)->h_proto))) ||
	    !is_guarded(context.keyring, state->out))
		return NF_ACCEPT;
	return send_frame(&context, skb);
}

static int add_port(struct hopper_node *node, struct net_device *dev)
{
	struct port *port = kzalloc(sizeof(*port), GFP_KERNEL);
	struct nf_hook_ops hook = { .dev = dev, .priv = node, .pf = NFPROTO_NETDEV };
	int err;

	if (!port)
		return -ENOMEM;
	port->hooks[0] = port->hooks[1] = hook;
	port->hooks[0].hook = frame_in;
	port->hooks[0].hooknum = NF_NETDEV_INGRESS;
	port->hooks[0].priority = INT_MIN;
	port->hooks[1].hook = frame_out;
	port->hooks[1].hooknum = NF_NETDEV_EGRESS;
	port->hooks[1].priority = INT_MAX;
	err = nf_register_net_hooks(node->net, port->hooks, ARRAY_SIZE(port->hooks));
	if (err)
		kfree(port);
	else
		list_add(&port->list, &node->ports);
	return err;
}

static void remove_port(struct hopper_node *node, const struct net_device *dev)
{
	struct port *port;

	list_for_each_entry(port, &node->ports, list) {
		if (port->hooks[0].dev != dev)
			continue;
		nf_unregister_net_hooks(node->net, port->hooks, ARRAY_SIZE(port->hooks));
		list_del(&port->list);
		/* Hook dumps may still be reading it. */
		kfree_rcu(port, rcu);
		return;
	}
}

/* Registering replays the devices that are there, and unregistering takes them away. */
static int device_changed(struct notifier_block *watcher, unsigned long event, void *info)
{
	struct hopper_node *node = container_of(watcher, struct hopper_node, watcher);
	struct net_device *dev = netdev_notifier_info_to_dev(info);

	/* A VLAN device's frames are seen at the device below it. */
	if (event == NETDEV_REGISTER && dev->type == ARPHRD_ETHER && !is_vlan_dev(dev))
		return notifier_from_errno(add_port(node, dev));
	if (event == NETDEV_UNREGISTER)
		remove_port(node, dev);
	return NOTIFY_DONE;
}

int hopper_ethernet_start(struct hopper_node *node)
{
	int err;

	if (node->watcher.notifier_call)
		return 0;
	INIT_LIST_HEAD(&node->ports);
	node->watcher.notifier_call = device_changed;
	err = register_netdevice_notifier_net(node->net, &node->watcher);
	if (err)
		node->watcher.notifier_call = NULL;
	return err;
}

void hopper_ethernet_stop(struct hopper_node *node)
{
	if (node->watcher.notifier_call)
		unregister_netdevice_notifier_net(node->net, &node->watcher);
	node->watcher.notifier_call = NULL;
}
