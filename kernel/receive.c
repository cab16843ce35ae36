// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A receiver's checks, and turning what passes back into the packet that was sent. */
#include <linux/etherdevice.h>
#include <net/netfilter/ipv6/nf_defrag_ipv6.h>

#include "compat.h"
#include "crypto.h"
#include "datapath.h"
#include "inbound.h"

/* Reassembly queues are keyed by their user, so ours never takes a fragment that came untagged. */
enum { DEFRAG_USER = 0x484f5050 };

static const struct hopper_epoch *find_epoch(const struct hopper_keyring *keyring, u8 id)
{
	hopper_for_each_epoch(epoch, keyring)
		if (hopper_epoch_id(epoch->summary->number, false) == id)
			return epoch;
	return NULL;
}

/* What the application gets is what we hash, so no page may stay shared with the sender. */
static bool make_private(struct sk_buff *skb, const struct hopper_view *view, const struct hopper_packet *packet)
{
	return !skb_shared(skb) && !pskb_trim(skb, view->offset + hopper_payload_at(packet) + packet->payload_len) &&
	       !skb_ensure_writable(skb, skb->len);
}

static bool tag_is_right(const struct sk_buff *skb, const struct hopper_view *view, const struct hopper_packet *packet,
			 const struct hopper_params *params, const struct hopper_share *share, const u8 *keys)
{
	const struct kvec payload = { skb->data + view->offset + hopper_payload_at(packet), packet->payload_len };
	struct hopper_input digest;
	struct hopper_keys macs __uninitialized;

	if (hopper_digest(params->suite, view->head.bytes + packet->header_at, &payload, 1, &digest))
		return false;
	hopper_compute_macs(params->suite, keys, share->count, &digest, macs.bytes);
	return hopper_tag_matches(hopper_tag_of(&view->head, packet), params->mac_len, share->indices, share->count,
				  macs.bytes);
}

static enum hopper_verdict check_flow(const struct sk_buff *skb, const struct hopper_view *view,
				      const struct hopper_packet *packet, const struct hopper_epoch *epoch,
				      const struct hopper_share *share)
{
	struct hopper_inbound_flow *flow = hopper_inbound_find(epoch->inbound, &packet->flow);
	const struct hopper_params *params = &epoch->summary->params;
	enum hopper_verdict verdict = HOPPER_PASSED;
	/* If a group's share changes within an epoch, its flows keep their windows but not their keys. */
	bool cached = flow && flow->mask == share->mask;
	struct hopper_input work;
	struct hopper_keys keys __uninitialized;

	if (!cached)
		hopper_derive_flow(params->suite, share->keys, share->count, &packet->flow, &work, keys.bytes);
	if (!tag_is_right(skb, view, packet, params, share, cached ? flow->keys : keys.bytes))
		verdict = HOPPER_BAD_TAG;
	else if (hopper_index_find(&epoch->revoked, &packet->flow))
		verdict = HOPPER_REVOKED;
	else if (!flow)
		flow = hopper_inbound_add(epoch->inbound, &packet->flow, keys.bytes, share);
	if (!cached)
		memzero_explicit(&keys, sizeof(keys));

	if (verdict != HOPPER_PASSED)
		return verdict;
	return flow ? hopper_inbound_accept(flow, packet->instance, packet->sequence) : HOPPER_NO_ROOM;
}

static enum hopper_verdict check_data(const struct hopper_context *context, struct sk_buff *skb,
				      const struct hopper_view *view, const struct hopper_packet *packet)
{
	const struct hopper_epoch *epoch = find_epoch(context->keyring, packet->epoch);
	enum hopper_verdict verdict;
	struct hopper_share share;

	if (!epoch)
		return HOPPER_UNKNOWN_EPOCH;
	verdict = hopper_check_fields(&view->head, packet, &epoch->summary->params,
				      hopper_epoch_share(epoch, &packet->flow, &share));
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (hopper_lacks_type(packet))
		return HOPPER_WRONG_PORT;
	if (!make_private(skb, view, packet))
		return HOPPER_NO_ROOM;
	verdict = check_flow(skb, view, packet, epoch, &share);
	if (verdict == HOPPER_PASSED && hopper_needs_request(packet) &&
	    !hopper_requests_expect(&context->node->requests, packet))
		return HOPPER_UNSOLICITED;
	return verdict;
}

static enum hopper_verdict check(const struct hopper_context *context, struct sk_buff *skb,
				 const struct hopper_view *view, const struct hopper_packet *packet)
{
	const struct hopper_keyring *keyring = context->keyring;
	const struct hopper_flow *flow = &packet->flow;
	bool to_us;

	if (packet->claims_broadcast && !hopper_is_broadcast(&keyring->summary.broadcasts, flow))
		return HOPPER_MALFORMED;
	if (!hopper_is_control(packet->epoch))
		return check_data(context, skb, view, packet);
	to_us = hopper_keyring_has_address(keyring, flow->family, flow->receiver) ||
		hopper_address_is(&keyring->source, flow->family, flow->receiver);
	return hopper_screen_control(&keyring->summary, &view->head, packet, to_us);
}

/* For a replay: whether its flow has brought anything else of late. */
static bool is_mere_duplicate(const struct hopper_keyring *keyring, const struct hopper_packet *packet)
{
	const struct hopper_inbound_flow *flow =
		hopper_inbound_find(find_epoch(keyring, packet->epoch)->inbound, &packet->flow);

	return flow && READ_ONCE(flow->replays) < HOPPER_REPLAY_RUN;
}

static unsigned int count(const struct hopper_context *context, const struct hopper_packet *packet,
			  enum hopper_verdict verdict)
{
	if (verdict == HOPPER_PASSED) {
		hopper_count(context->node, verdict);
		return NF_ACCEPT;
	}
	return hopper_reject(context, verdict,
			     verdict == HOPPER_REPLAY && is_mere_duplicate(context->keyring, packet) ? NULL :
												       &packet->flow);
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
static int reassemble(const struct hopper_context *context, struct sk_buff *skb)
{
	int err;

	if (context->family == HOPPER_IPV4)
		return ip_defrag(context->state->net, skb, DEFRAG_USER);
	err = nf_ct_frag6_gather(context->state->net, skb, DEFRAG_USER);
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
		return reassemble(context, skb);
	if (packet->flow.protocol == IPPROTO_TCP)
		hopper_fit_mss(context, tcp_hdr(skb), min(context->keyring->summary.mtu, READ_ONCE(context->dev->mtu)));
	return 0;
}

unsigned int hopper_receive(const struct hopper_context *context, struct sk_buff *skb, const struct hopper_view *view,
			    const struct hopper_packet *packet, bool local)
{
	enum hopper_verdict verdict = check(context, skb, view, packet);
	int err;

	if (hopper_is_control(packet->epoch))
		return verdict == HOPPER_PASSED ? NF_ACCEPT : count(context, packet, verdict);
	if (verdict != HOPPER_PASSED) {
		/* What is spared on its way to another node keeps its tag, for that node to check. */
		if (context->stage == HOPPER_ENFORCE || !local || hopper_lacks_type(packet))
			return count(context, packet, verdict);
		if (!make_private(skb, view, packet))
			return hopper_drop(context, HOPPER_NO_ROOM, &packet->flow);
	}
	err = strip(context, skb, view, packet);
	if (err && err != -EINPROGRESS)
		hopper_drop(context, err == -ENOMEM ? HOPPER_NO_ROOM : HOPPER_MALFORMED, &packet->flow);
	else
		count(context, packet, verdict);
	return err ? NF_STOLEN : NF_ACCEPT;
}

/* A sender need not be a member of the group, and so may have no keys to check its own packet with. */
unsigned int hopper_receive_own(const struct hopper_context *context, struct sk_buff *skb,
				const struct hopper_view *view, const struct hopper_packet *packet)
{
	if (!make_private(skb, view, packet))
		return hopper_drop(context, HOPPER_NO_ROOM, &packet->flow);
	return strip(context, skb, view, packet) ? NF_STOLEN : NF_ACCEPT;
}
