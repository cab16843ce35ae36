// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A receiver's checks, and turning what passes back into the packet that was sent. */
#include <linux/etherdevice.h>
#include <net/netfilter/ipv6/nf_defrag_ipv6.h>

#include "compat.h"
#include "crypto.h"
#include "datapath.h"
#include "inbound.h"

/* Reassembly queues are keyed by their user, so ours take no untagged fragment, and decrypted pieces no other. */
enum { DEFRAG_USER = 0x484f5050, DEFRAG_SECRET_USER };

/* What the application gets is what we hash, so no page may stay shared with the sender. */
static bool make_private(struct sk_buff *skb, const struct hopper_view *view, const struct hopper_packet *packet)
{
	return !skb_shared(skb) && !pskb_trim(skb, view->offset + hopper_payload_at(packet) + packet->payload_len) &&
	       !skb_ensure_writable(skb, skb->len);
}

static struct hopper_message message_of(const struct hopper_context *context, const struct sk_buff *skb,
					struct hopper_view *view, const struct hopper_packet *packet,
					const struct hopper_epoch *epoch)
{
	return hopper_message_of(&view->head, packet, &epoch->summary->params, skb->data + view->offset,
				 hopper_is_to_group(&context->keyring->summary.broadcasts, &packet->flow));
}

static enum hopper_verdict check_flow(const struct hopper_message *message, struct hopper_packet *packet,
				      const struct hopper_epoch *epoch, const struct hopper_share *share)
{
	struct hopper_inbound_flow *flow = hopper_inbound_find(epoch->inbound, &packet->keyed);
	/* If a group's share changes within an epoch, its flows keep their windows but not their keys. */
	bool cached = flow && flow->mask == share->mask;
	struct hopper_keys keys HOPPER_UNINITIALIZED;
	enum hopper_verdict verdict;
	struct hopper_input work;

	if (!cached)
		hopper_derive_flow(message->params->suite, share->keys, share->key_count, &packet->keyed, &work,
				   keys.bytes);
	verdict = hopper_message_check(message, packet, cached ? flow->keys : keys.bytes, share->indices, share->count);
	if (verdict == HOPPER_PASSED && hopper_index_find(&epoch->revoked, &packet->keyed))
		verdict = HOPPER_REVOKED;
	if (verdict == HOPPER_PASSED && !flow)
		flow = hopper_inbound_add(epoch->inbound, &packet->keyed, keys.bytes, share);
	if (!cached)
		memzero_explicit(&keys, sizeof(keys));

	if (verdict != HOPPER_PASSED)
		return verdict;
	return flow ? hopper_inbound_accept(flow, packet->instance, packet->sequence) : HOPPER_NO_ROOM;
}

/* Whoever gets as far as the seal is the receiver, and so `*local`. */
static enum hopper_verdict check_data(const struct hopper_context *context, struct sk_buff *skb,
				      struct hopper_view *view, struct hopper_packet *packet, bool *local)
{
	const struct hopper_epoch *epoch = hopper_keyring_epoch(context->keyring, packet->epoch);
	struct hopper_message message;
	enum hopper_verdict verdict;
	struct hopper_share share;

	if (!epoch)
		return HOPPER_UNKNOWN_EPOCH;
	if (!hopper_read_tag(packet, hopper_tag_of(&view->head, packet), &epoch->summary->params,
			     &context->keyring->summary.broadcasts))
		return HOPPER_MALFORMED;
	verdict = hopper_check_fields(packet, hopper_epoch_share(epoch, &packet->keyed, &share));
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (hopper_lacks_type(packet))
		return HOPPER_WRONG_PORT;
	*local |= hopper_is_sealed(epoch->summary->params.suite);
	if (!make_private(skb, view, packet))
		return HOPPER_NO_ROOM;
	message = message_of(context, skb, view, packet, epoch);
	verdict = check_flow(&message, packet, epoch, &share);
	if (verdict == HOPPER_PASSED && hopper_needs_request(packet) &&
	    !hopper_requests_expect(&context->node->requests, packet))
		return HOPPER_UNSOLICITED;
	return verdict;
}

static enum hopper_verdict check(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view,
				 struct hopper_packet *packet, bool *local)
{
	const struct hopper_keyring *keyring = context->keyring;
	const struct hopper_flow *flow = &packet->flow;
	bool to_us;

	if (packet->claims_broadcast && !hopper_is_broadcast(&keyring->summary.broadcasts, flow))
		return HOPPER_MALFORMED;
	if (!hopper_is_control(packet->epoch))
		return check_data(context, skb, view, packet, local);
	/* While a node moves, hopperd speaks from an address that the machine has and the bundle lacks. */
	to_us = (*local && !view->link.to_group) || hopper_keyring_has_address(keyring, flow->family, flow->receiver) ||
		hopper_address_is(&keyring->source, flow->family, flow->receiver);
	return hopper_screen_control(&keyring->summary, &view->head, packet, to_us);
}

/* For a replay: whether its flow has brought anything else of late. */
static bool is_mere_duplicate(const struct hopper_keyring *keyring, const struct hopper_packet *packet)
{
	const struct hopper_inbound_flow *flow =
		hopper_inbound_find(hopper_keyring_epoch(keyring, packet->epoch)->inbound, &packet->keyed);

	return flow && hopper_is_mere_duplicate(READ_ONCE(flow->replays));
}

static unsigned int count(const struct hopper_context *context, const struct hopper_packet *packet,
			  enum hopper_verdict verdict, bool may_let_through)
{
	bool is_news = verdict != HOPPER_REPLAY || !is_mere_duplicate(context->keyring, packet);

	if (verdict != HOPPER_PASSED)
		return (may_let_through ? hopper_reject : hopper_drop)(context, verdict,
								       is_news ? &packet->flow : NULL);
	hopper_count(context->node, verdict);
	hopper_meter(context, packet, HOPPER_WAY_RECEIVED, hopper_carried_len(packet));
	return NF_ACCEPT;
}

/* Leaves the frame as the driver would have handed it up, with any VLAN tags where they were. */
static void finish_frame(struct sk_buff *skb)
{
	skb_reset_mac_header(skb);
	__skb_pull(skb, ETH_HLEN);
	skb_reset_network_header(skb);
	skb_reset_transport_header(skb);
	skb->protocol = eth_hdr(skb)->h_proto;
	/* Novell's raw 802.3 starts with 0xffff, where LLC has its addresses. */
	if (!eth_proto_is_802_3(skb->protocol))
		skb->protocol =
			htons(skb->len >= 2 && hopper_get_be(16, skb->data) == 0xffff ? ETH_P_802_3 : ETH_P_802_2);
}

/* Returns 0 when `skb` has become the whole datagram. Otherwise it is gone, with -EINPROGRESS into the queue. */
static int reassemble(const struct hopper_context *context, struct sk_buff *skb, u32 user)
{
	int err;

	if (context->family == HOPPER_IPV4)
		return ip_defrag(context->state->net, skb, user);
	err = nf_ct_frag6_gather(context->state->net, skb, user);
	if (!err && ipv6_hdr(skb)->nexthdr == NEXTHDR_FRAGMENT)
		err = -EINVAL;
	if (!err)
		skb_set_transport_header(skb, sizeof(struct ipv6hdr));
	else if (err != -EINPROGRESS)
		kfree_skb(skb);
	return err;
}

/* For a private packet. Returns as reassemble() does. */
static int strip(const struct hopper_context *context, struct sk_buff *skb, const struct hopper_view *view,
		 const struct hopper_packet *packet)
{
	u8 *front = __skb_push(skb, -view->offset);
	u32 removed = HOPPER_HEADER_LEN + packet->tag_len + hopper_restore_headers(front + view->link.at, packet);

	memmove(__skb_pull(skb, removed), front, packet->header_at);
	skb->ip_summed = CHECKSUM_NONE;
	if (packet->flow.family == HOPPER_ETHERNET) {
		finish_frame(skb);
		return 0;
	}
	skb_reset_network_header(skb);
	skb_set_transport_header(skb, packet->header_at);
	skb_mac_header_rebuild(skb);
	skb_gso_reset(skb);
	skb_clear_hash(skb);
	if (hopper_is_partial(packet))
		return reassemble(context, skb, hopper_is_encrypted(&packet->flow) ? DEFRAG_SECRET_USER : DEFRAG_USER);
	if (packet->flow.protocol == IPPROTO_TCP)
		hopper_fit_mss(context, tcp_hdr(skb), min(context->keyring->summary.mtu, READ_ONCE(context->dev->mtu)));
	return 0;
}

unsigned int hopper_receive(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view,
			    struct hopper_packet *packet, bool local)
{
	enum hopper_verdict verdict = check(context, skb, view, packet, &local);
	bool may_let_through = !local || !hopper_is_always_dropped(&packet->flow, verdict);
	int err;

	if (hopper_is_control(packet->epoch))
		return verdict == HOPPER_PASSED ? NF_ACCEPT : count(context, packet, verdict, may_let_through);
	if (verdict != HOPPER_PASSED) {
		/* What is let through on its way to another node keeps its tag, for that node to check. */
		if (context->stage == HOPPER_ENFORCE || !may_let_through || !local || hopper_lacks_type(packet))
			return count(context, packet, verdict, may_let_through);
		if (!make_private(skb, view, packet))
			return hopper_drop(context, HOPPER_NO_ROOM, &packet->flow);
	}
	if (hopper_is_encrypted(&packet->flow) && !READ_ONCE(context->node->has_decrypted))
		WRITE_ONCE(context->node->has_decrypted, true);
	err = strip(context, skb, view, packet);
	if (err && err != -EINPROGRESS)
		hopper_drop(context, err == -ENOMEM ? HOPPER_NO_ROOM : HOPPER_MALFORMED, &packet->flow);
	else
		count(context, packet, verdict, true);
	return err ? NF_STOLEN : NF_ACCEPT;
}

static enum hopper_verdict decrypt_own(const struct hopper_context *context, struct sk_buff *skb,
				       struct hopper_view *view, struct hopper_packet *packet)
{
	const struct hopper_epoch *epoch = hopper_keyring_epoch(context->keyring, packet->epoch);
	const struct hopper_entry *entry = epoch ? hopper_index_find(&epoch->flows, &packet->flow) : NULL;
	struct hopper_message message;

	if (!entry)
		return HOPPER_NO_KEY;
	message = message_of(context, skb, view, packet, epoch);
	WRITE_ONCE(context->node->has_decrypted, true);
	return hopper_message_open(&message, packet,
				   entry->record + sizeof(struct hopper_flow) + message.params->macs * HOPPER_KEY_LEN);
}

/* A sender need not be a member of the group, and so may have no keys to check its own packet's MACs with. */
unsigned int hopper_receive_own(const struct hopper_context *context, struct sk_buff *skb, struct hopper_view *view,
				struct hopper_packet *packet)
{
	enum hopper_verdict verdict = make_private(skb, view, packet) ? HOPPER_PASSED : HOPPER_NO_ROOM;

	if (verdict == HOPPER_PASSED && hopper_is_encrypted(&packet->flow))
		verdict = decrypt_own(context, skb, view, packet);
	if (verdict != HOPPER_PASSED)
		return hopper_drop(context, verdict, &packet->flow);
	return strip(context, skb, view, packet) ? NF_STOLEN : NF_ACCEPT;
}
