/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A packet's way: filter.c (IP and ARP) or ethernet.c decides whether it is ours, send.c tags it, receive.c checks and
 * strips it, and untagged.c judges what has no tag or no keys.
 */
#ifndef HOPPER_DATAPATH_H
#define HOPPER_DATAPATH_H

#include <linux/skbuff.h>
#include <net/ip.h>
#include <net/ipv6.h>

#include "node.h"
#include "roles.h"
#include "secret.h"

/* What a netfilter hook knows. */
struct hopper_context {
	struct hopper_node *node;
	const struct hopper_keyring *keyring;
	const struct nf_hook_state *state;
	const struct net_device *dev;
	u8 family;
	u8 stage;
};

/* The start of a packet, copied. */
struct hopper_view {
	struct hopper_head head;
	struct hopper_link link;
	int offset; /* of the head, from skb->data */
};

/* The flow that a packet leaves on. */
struct hopper_outbound {
	struct hopper_packet packet;
	const struct hopper_params *params;
	const struct hopper_entry *entry;
	u32 mtu;
	bool is_secret; /* an encrypted flow permits it, or might if it could be read */
};

int hopper_filter_start(struct hopper_node *node);
void hopper_filter_stop(struct hopper_node *node);
bool hopper_is_protected(const struct hopper_keyring *keyring, const struct net_device *dev);
/* A hook that keeps our connections out of nftables' flowtables, and the removal of those that are in one already. */
unsigned int hopper_bar_offload(void *node, struct sk_buff *skb, const struct nf_hook_state *state);
void hopper_end_offloads(struct net *net);
/* Both do nothing if it is so already. */
int hopper_ethernet_start(struct hopper_node *node);
void hopper_ethernet_stop(struct hopper_node *node);
int hopper_handler_init(void);
void hopper_handler_exit(void);

/* For out->packet: HOPPER_PASSED with the rest of `out` filled in, but for its MTU, or HOPPER_NO_FLOW. For a flow
 * with no keys, it is what hopper_try_unmanaged() says. */
enum hopper_verdict hopper_find_flow(const struct hopper_context *context, struct hopper_outbound *out);
/* The same for an IP packet, with the MTU, or HOPPER_TOO_BIG. */
enum hopper_verdict hopper_choose_flow(const struct hopper_context *context, const struct sk_buff *skb,
				       struct hopper_outbound *out);
/* Lets the replies to a packet in, if it is a request. */
void hopper_note_request(const struct hopper_context *context, const struct hopper_packet *packet);
/* Writes the header and tag in front of `len` bytes of payload, and counts the packet as sent or as dropped. */
bool hopper_seal(const struct hopper_context *context, struct hopper_outbound *out, u8 *header, u32 len);
/* Consumes the IP packet. */
void hopper_send(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out);

/* Each of these returns netfilter's verdict, and the first two count the packet. `local` is false in transit. */
unsigned int hopper_admit(const struct hopper_context *context, const struct sk_buff *skb,
			  const struct hopper_view *view, struct hopper_packet *packet, bool local);
unsigned int hopper_receive(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view,
			    struct hopper_packet *packet, bool local);
unsigned int hopper_receive_own(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view,
				struct hopper_packet *packet);

/* `framed` starts it at the Ethernet header, and otherwise it starts at the network layer's. */
void hopper_read_view(const struct hopper_context *context, const struct sk_buff *skb, bool framed,
		      struct hopper_view *view);
/* Whether a legacy rule lets this host send it untagged. */
bool hopper_is_legacy(const struct hopper_context *context, const struct hopper_view *view);
/*
 * HOPPER_LEGACY or HOPPER_UNSOLICITED for a packet on an unmanaged host's flow. That host keeps no reply state, so the
 * other end does in both ways.
 */
enum hopper_verdict hopper_try_unmanaged(const struct hopper_context *context, struct hopper_packet *packet,
					 bool is_end, enum hopper_verdict otherwise);
/* Counts an untagged packet, which may stand for many segments, for its flow. Its payload is at `at` from skb->data. */
void hopper_meter_untagged(const struct hopper_context *context, const struct sk_buff *skb,
			   const struct hopper_packet *packet, enum hopper_way way, int at, u32 len);
/* Sends an untagged copy of an IP packet, if a legacy rule for routing admits it. */
void hopper_copy_routing(const struct hopper_context *context, struct sk_buff *skb);
/* Counts a packet that has no flow or is too big, and returns netfilter's verdict for it. */
unsigned int hopper_refuse(const struct hopper_context *context, struct hopper_outbound *out,
			   enum hopper_verdict reason);
/* Cuts an outgoing ICMP error down to the least that it must quote. False when memory is short. */
bool hopper_hide_quotation(const struct hopper_context *context, struct sk_buff *skb);
/* Makes an incoming ICMP error about a tagged packet quote the one that was sent. It overwrites `view`. */
void hopper_restore_quotation(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view);

static inline struct hopper_context hopper_context_of(struct hopper_node *node, const struct nf_hook_state *state,
						      const struct net_device *dev)
{
	const struct hopper_keyring *keyring = rcu_dereference(node->keyring);
	u8 family = state->pf == NFPROTO_IPV4 ? HOPPER_IPV4 : state->pf == NFPROTO_IPV6 ? HOPPER_IPV6 : HOPPER_ETHERNET;

	return (struct hopper_context){ node, keyring, state, dev, family, hopper_node_stage(node, keyring) };
}

/* Counts a packet for its flow. `len` is what follows its IP or Ethernet header. */
static inline void hopper_meter(const struct hopper_context *context, const struct hopper_packet *packet,
				enum hopper_way way, u32 len)
{
	hopper_counters_add(rcu_dereference(context->node->flow_counters), packet, way,
			    hopper_amount_of(packet, len, 0, 0));
}

/* Counts a packet that has failed a check, and returns what the stage makes of that. `flow` may be null. */
static inline unsigned int hopper_reject(const struct hopper_context *context, enum hopper_verdict reason,
					 const struct hopper_flow *flow)
{
	bool would_drop = context->stage != HOPPER_ENFORCE;

	hopper_count_drop(context->node, reason | (would_drop ? HOPPER_WOULD_DROP : 0), flow, context->dev);
	return would_drop ? NF_ACCEPT : NF_DROP;
}

/* Counts a packet that no stage can save. */
static inline unsigned int hopper_drop(const struct hopper_context *context, enum hopper_verdict reason,
				       const struct hopper_flow *flow)
{
	hopper_count_drop(context->node, reason, flow, context->dev);
	return NF_DROP;
}

/* For a packet that hopper_parse() has found malformed. */
static inline unsigned int hopper_reject_malformed(const struct hopper_context *context,
						   const struct hopper_packet *packet, bool local)
{
	return local && hopper_is_encrypted(&packet->flow) ? hopper_drop(context, HOPPER_MALFORMED, NULL) :
							     hopper_reject(context, HOPPER_MALFORMED, NULL);
}

/* Whether the stage has a packet on this flow leave with a tag. */
static inline bool hopper_tags(const struct hopper_context *context, const struct hopper_flow *flow)
{
	return hopper_stage_tags(context->stage, flow, hopper_keyring_is_unready(context->keyring, flow));
}

/* Makes an outgoing packet linear. Encryption also writes its payload, which TCP may be keeping to send again. */
static inline int hopper_make_room(struct sk_buff *skb, const struct hopper_outbound *out, u32 headroom)
{
	return skb_linearize(skb) ?: out->is_secret ? skb_cow(skb, headroom) : skb_cow_head(skb, headroom);
}

/* Lowers the MSS that a SYN offers, so that full segments fit `mtu` once tagged. `tcp` is whole and writable. */
static inline void hopper_fit_mss(const struct hopper_context *context, void *tcp, u32 mtu)
{
	hopper_clamp_mss(tcp, hopper_largest_mss(context->family, mtu, context->keyring->longest_tag));
}

#endif
