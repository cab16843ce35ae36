// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A receiver's checks, and turning what passes back into the packet that was sent. */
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

static bool tag_is_right(const struct sk_buff *skb, const struct hopper_head *head, const struct hopper_packet *packet,
			 const struct hopper_params *params, const u8 *keys)
{
	const struct kvec payload = { skb->data + hopper_payload_at(packet), packet->payload_len };
	struct hopper_input digest;
	struct hopper_keys macs __uninitialized;

	if (hopper_digest(params->suite, head->bytes + packet->header_at, &payload, 1, &digest))
		return false;
	hopper_compute_macs(params->suite, keys, params->macs, &digest, macs.bytes);
	return hopper_tag_matches(hopper_tag_of(head, packet), params->mac_len, NULL, params->macs, macs.bytes);
}

static enum hopper_verdict check_flow(const struct sk_buff *skb, const struct hopper_head *head,
				      const struct hopper_packet *packet, const struct hopper_epoch *epoch,
				      const u8 *receiver_keys)
{
	struct hopper_inbound_flow *flow = hopper_inbound_find(epoch->inbound, &packet->flow);
	const struct hopper_params *params = &epoch->summary->params;
	enum hopper_verdict verdict = HOPPER_PASSED;
	bool known = flow;
	struct hopper_input work;
	struct hopper_keys keys __uninitialized;

	if (!known)
		hopper_derive_flow(params->suite, receiver_keys, params->macs, &packet->flow, &work, keys.bytes);
	if (!tag_is_right(skb, head, packet, params, known ? flow->keys : keys.bytes))
		verdict = HOPPER_BAD_TAG;
	else if (hopper_index_find(&epoch->revoked, &packet->flow))
		verdict = HOPPER_REVOKED;
	else if (!known)
		flow = hopper_inbound_add(epoch->inbound, &packet->flow, keys.bytes, params->macs);
	if (!known)
		memzero_explicit(&keys, sizeof(keys));

	if (verdict != HOPPER_PASSED)
		return verdict;
	return flow ? hopper_inbound_accept(flow, packet->instance, packet->sequence) : HOPPER_NO_ROOM;
}

static enum hopper_verdict check(const struct hopper_context *context, struct sk_buff *skb,
				 const struct hopper_head *head, const struct hopper_packet *packet)
{
	const struct hopper_epoch *epoch = find_epoch(context->keyring, packet->epoch);
	enum hopper_verdict verdict;
	const u8 *receiver_keys;

	if (!epoch)
		return HOPPER_UNKNOWN_EPOCH;
	receiver_keys = hopper_epoch_receiver_keys(epoch, packet->flow.family, packet->flow.receiver);
	verdict = hopper_check_fields(head, packet, &epoch->summary->params, receiver_keys);
	if (verdict != HOPPER_PASSED)
		return verdict;
	/* What the application gets is what we hash, so no page may stay shared with the sender. */
	if (pskb_trim(skb, hopper_payload_at(packet) + packet->payload_len) || skb_ensure_writable(skb, skb->len))
		return HOPPER_NO_ROOM;
	verdict = check_flow(skb, head, packet, epoch, receiver_keys);
	if (verdict == HOPPER_PASSED && packet->flow.flags & HOPPER_REPLY && hopper_shows_ports(packet) &&
	    !hopper_requests_expect(&context->node->requests, packet))
		return HOPPER_UNSOLICITED;
	return verdict;
}

/* Control packets go on as they are to a raw socket, whose owner checks their tags. */
static enum hopper_verdict check_control(const struct hopper_keyring *keyring, const struct hopper_head *head,
					 const struct hopper_packet *packet)
{
	const struct hopper_summary *summary = &keyring->summary;
	const struct hopper_flow *flow = &packet->flow;
	bool to_us = hopper_keyring_has_address(keyring, flow->family, flow->receiver) ||
		     hopper_address_is(&keyring->source, flow->family, flow->receiver);

	/* The controller knows of epochs before its own host does, which could otherwise cut it off from every node. */
	if (to_us && !packet->flow.flags && hopper_check_control(&summary->controllers, packet) == HOPPER_PASSED)
		return HOPPER_PASSED;
	for (u32 i = 0; i < summary->control_count; i++)
		if (hopper_epoch_id(summary->control[i].number, true) == packet->epoch)
			return hopper_check_fields(head, packet, &summary->control[i].params, to_us) ?:
				       hopper_check_control(&summary->controllers, packet);
	return HOPPER_UNKNOWN_EPOCH;
}

/* For a replay: whether its flow has brought anything else of late. */
static bool is_mere_duplicate(const struct hopper_keyring *keyring, const struct hopper_packet *packet)
{
	const struct hopper_inbound_flow *flow =
		hopper_inbound_find(find_epoch(keyring, packet->epoch)->inbound, &packet->flow);

	return flow && READ_ONCE(flow->replays) < HOPPER_REPLAY_RUN;
}

static void count(const struct hopper_context *context, const struct hopper_packet *packet, enum hopper_verdict verdict)
{
	if (verdict == HOPPER_PASSED || (verdict == HOPPER_REPLAY && is_mere_duplicate(context->keyring, packet)))
		hopper_count(context->node, verdict);
	else
		hopper_count_drop(context->node, verdict, &packet->flow, context->state->in);
}

/* Leaves an ordinary IP packet or fragment. IPv6 keeps our fragment header, which has its layout. */
static void strip(struct sk_buff *skb, const struct hopper_packet *packet, bool partial)
{
	u8 family = packet->flow.family;
	bool keeps_header = partial && family == HOPPER_IPV6;
	u32 ip_len = hopper_ip_header_len(family), removed = HOPPER_HEADER_LEN + packet->tag_len;

	if (packet->in_pieces && !keeps_header)
		removed += HOPPER_FRAGMENT_LEN;
	memmove(skb->data + removed, skb->data, ip_len);
	__skb_pull(skb, removed);
	if (partial && family == HOPPER_IPV4)
		((struct iphdr *)skb->data)->id = htons(packet->fragment_id);
	hopper_finish_ip(skb, family, keeps_header ? NEXTHDR_FRAGMENT : packet->flow.protocol,
			 partial ? packet->fragment_offset / 8 | (packet->more_pieces ? IP_MF : 0) : IP_DF);
	skb_mac_header_rebuild(skb);
	skb_gso_reset(skb);
	skb_clear_hash(skb);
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

unsigned int hopper_receive(const struct hopper_context *context, struct sk_buff *skb, const struct hopper_head *head,
			    const struct hopper_packet *packet)
{
	bool control = hopper_is_control(packet->epoch);
	enum hopper_verdict verdict =
		control ? check_control(context->keyring, head, packet) : check(context, skb, head, packet);
	bool partial = packet->fragment_offset || packet->more_pieces;
	int err = 0;

	if (verdict != HOPPER_PASSED) {
		count(context, packet, verdict);
		return NF_DROP;
	}
	if (control)
		return NF_ACCEPT;
	strip(skb, packet, partial);
	if (packet->flow.protocol == IPPROTO_TCP && !partial)
		hopper_clamp_mss(context, tcp_hdr(skb),
				 min(context->keyring->summary.mtu, READ_ONCE(context->state->in->mtu)));
	if (partial)
		err = reassemble(context, skb);
	if (err && err != -EINPROGRESS)
		verdict = err == -ENOMEM ? HOPPER_NO_ROOM : HOPPER_MALFORMED;
	count(context, packet, verdict);
	return err ? NF_STOLEN : NF_ACCEPT;
}
