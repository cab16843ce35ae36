/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A packet's way: filter.c decides whether it is ours, send.c tags it, receive.c checks and strips it. */
#ifndef HOPPER_DATAPATH_H
#define HOPPER_DATAPATH_H

#include <linux/skbuff.h>
#include <net/ip.h>
#include <net/ipv6.h>

#include "node.h"

/* What a netfilter hook knows. */
struct hopper_context {
	struct hopper_node *node;
	const struct hopper_keyring *keyring;
	const struct nf_hook_state *state;
	u8 family;
};

/* The flow that a packet leaves on. */
struct hopper_outbound {
	struct hopper_packet packet;
	const struct hopper_params *params;
	const struct hopper_entry *entry;
	u32 mtu;
};

int hopper_filter_start(struct hopper_node *node);
void hopper_filter_stop(struct hopper_node *node);
int hopper_protocol_init(void);
void hopper_protocol_exit(void);

/* HOPPER_PASSED with `out` filled in, HOPPER_NO_FLOW or HOPPER_TOO_BIG. */
enum hopper_verdict hopper_choose_flow(const struct hopper_context *context, const struct sk_buff *skb,
				       struct hopper_outbound *out);
/* Counts a packet that this host does not send. */
void hopper_count_refusal(const struct hopper_context *context, const struct hopper_packet *packet,
			  enum hopper_verdict reason);
/* Consumes the packet. */
void hopper_send(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out);
/* Counts the parsed packet, and returns netfilter's verdict for what is left of it. */
unsigned int hopper_receive(const struct hopper_context *context, struct sk_buff *skb, const struct hopper_head *head,
			    const struct hopper_packet *packet);

/* Lowers the MSS that a SYN offers, so that full segments fit `mtu` once tagged. `tcp` is whole and writable. */
void hopper_clamp_mss(const struct hopper_context *context, struct tcphdr *tcp, u32 mtu);

/* Makes the IP header at skb->data describe the whole of the packet. `fragment` is IPv4's field. */
static inline void hopper_finish_ip(struct sk_buff *skb, u8 family, u8 protocol, u16 fragment)
{
	skb_reset_network_header(skb);
	skb_set_transport_header(skb, hopper_ip_header_len(family));
	skb->ip_summed = CHECKSUM_NONE;
	if (family == HOPPER_IPV4) {
		ip_hdr(skb)->tot_len = htons(skb->len);
		ip_hdr(skb)->protocol = protocol;
		ip_hdr(skb)->frag_off = htons(fragment);
		ip_send_check(ip_hdr(skb));
	} else {
		ipv6_hdr(skb)->payload_len = htons(skb->len - sizeof(struct ipv6hdr));
		ipv6_hdr(skb)->nexthdr = protocol;
	}
}

#endif
