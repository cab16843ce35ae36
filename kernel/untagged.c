// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Packets that come with no tag or leave with no flow: they are admitted as they are, or the stage decides. */
#include <linux/if_arp.h>

#include "datapath.h"
#include "plain.h"

static const u8 unknown_mac[ETH_ALEN];

void hopper_read_view(const struct hopper_context *context, const struct sk_buff *skb, bool framed,
		      struct hopper_view *view)
{
	u8 family = context->family;
	u32 len;

	/* On the way out the frame starts at skb->data, and on the way in before it. */
	view->offset = !framed ? skb_network_offset(skb) : context->state->out ? 0 : skb_mac_offset(skb);
	len = skb->len - view->offset;
	if (skb_copy_bits(skb, view->offset, view->head.bytes, min_t(u32, len, sizeof(view->head))))
		len = 0;
	if (framed)
		return hopper_parse_link(&view->head, len, &view->link);
	view->link = (struct hopper_link){
		.len = len,
		.type = family == HOPPER_IPV4 ? ETH_P_IP :
			family == HOPPER_IPV6 ? ETH_P_IPV6 :
						ETH_P_ARP,
		.to_group = skb->pkt_type == PACKET_BROADCAST || skb->pkt_type == PACKET_MULTICAST,
	};
}

/* The rule that holds for the packet and its sender, if any. `mac` serves where the view has none. */
static u32 find_rule(const struct hopper_context *context, const struct hopper_view *view, const u8 *mac,
		     struct hopper_origin *origin)
{
	const struct hopper_legacy *legacy = &context->keyring->summary.legacy;
	u32 rule = hopper_rule_of(legacy, &view->head, &view->link);

	hopper_read_origin(origin, &view->head, &view->link, view->link.at ? view->head.bytes + ETH_ALEN : mac,
			   context->dev->ifindex);
	return hopper_rule_holds(legacy, context->keyring->legacy_senders, rule, origin) ? rule : HOPPER_RULE_NONE;
}

static u32 find_own_rule(const struct hopper_context *context, const struct hopper_view *view)
{
	struct hopper_origin origin;

	return find_rule(context, view, context->dev->type == ARPHRD_ETHER ? context->dev->dev_addr : unknown_mac,
			 &origin);
}

bool hopper_is_legacy(const struct hopper_context *context, const struct hopper_view *view)
{
	return find_own_rule(context, view);
}

/* Routing must not depend on keys, nor stop for a neighbour that has yet to get the rule. So it leaves both ways. */
void hopper_copy_routing(const struct hopper_context *context, struct sk_buff *skb)
{
	struct hopper_view view HOPPER_UNINITIALIZED;
	struct sk_buff *copy;

	hopper_read_view(context, skb, false, &view);
	if (!hopper_is_routing(find_own_rule(context, &view)))
		return;
	copy = pskb_copy(skb, GFP_ATOMIC);
	if (copy)
		context->state->okfn(context->state->net, context->state->sk, copy);
}

enum hopper_verdict hopper_try_unmanaged(const struct hopper_context *context, struct hopper_packet *packet,
					 bool is_end, enum hopper_verdict otherwise)
{
	const struct hopper_keyring *keyring = context->keyring;
	struct hopper_requests *requests = &context->node->requests;

	if (!hopper_find_unmanaged(keyring->unmanaged, keyring->unmanaged_count, packet))
		return otherwise;
	if (!is_end)
		return hopper_is_forwarder(&keyring->summary) ? HOPPER_LEGACY : otherwise;
	if (hopper_is_request(packet) && hopper_shows_ports(packet))
		hopper_requests_note_crowd(requests, packet, &keyring->summary.broadcasts);
	return hopper_needs_request(packet) && !hopper_requests_expect(requests, packet) ? HOPPER_UNSOLICITED :
											   HOPPER_LEGACY;
}

void hopper_meter_untagged(const struct hopper_context *context, const struct sk_buff *skb,
			   const struct hopper_packet *packet, enum hopper_way way, int at, u32 len)
{
	u32 segment_len = skb_shinfo(skb)->gso_size;
	u8 length_field = 0;

	if (skb_is_gso_tcp(skb) && skb_copy_bits(skb, at + HOPPER_TCP_LENGTH_AT, &length_field, 1))
		segment_len = 0;
	hopper_counters_add(rcu_dereference(context->node->flow_counters), packet, way,
			    hopper_amount_of(packet, len, segment_len, hopper_transport_len(packet, length_field)));
}

unsigned int hopper_admit(const struct hopper_context *context, const struct sk_buff *skb,
			  const struct hopper_view *view, struct hopper_packet *packet, bool local)
{
	bool has_mac = context->dev->type == ARPHRD_ETHER && skb_mac_header_was_set(skb) &&
		       skb_mac_header_len(skb) >= ETH_HLEN;
	enum hopper_verdict verdict = HOPPER_UNTAGGED;
	struct hopper_origin origin;
	u32 rule = find_rule(context, view, has_mac ? eth_hdr(skb)->h_source : unknown_mac, &origin);

	if (hopper_parse_plain(&view->head, &view->link, packet))
		verdict = hopper_try_unmanaged(context, packet, local, verdict);
	/* A later fragment does not show which of its pair's flows it is of. */
	if (verdict == HOPPER_LEGACY && local && !packet->fragment_offset)
		hopper_meter_untagged(context, skb, packet, HOPPER_WAY_RECEIVED, view->offset + packet->header_at,
				      packet->payload_len);
	if (rule && verdict != HOPPER_LEGACY)
		verdict = hopper_charge(&context->node->allowances, &context->keyring->summary.legacy, rule, &origin,
					ktime_get_coarse_ns());
	if (verdict == HOPPER_LEGACY) {
		hopper_count(context->node, verdict);
		return NF_ACCEPT;
	}
	if (verdict != HOPPER_UNSOLICITED)
		hopper_guess_flow(packet);
	return hopper_reject(context, verdict, &packet->flow);
}

unsigned int hopper_refuse(const struct hopper_context *context, struct hopper_outbound *out,
			   enum hopper_verdict reason)
{
	struct hopper_packet *packet = &out->packet;

	if (out->is_secret)
		return hopper_drop(context, reason, &packet->flow);
	/*
	 * The search has left its last guess there. At `enforce` the plainest flow is the one to ask for; below it,
	 * this may as well be the reply to a request that was let through.
	 */
	if (reason == HOPPER_NO_FLOW && context->stage != HOPPER_ENFORCE)
		hopper_guess_flow(packet);
	else if (reason == HOPPER_NO_FLOW)
		hopper_try_flags(packet, 0);
	return hopper_reject(context, reason, &packet->flow);
}
