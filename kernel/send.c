// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tagging: choose the flow, segment, finish checksums, fragment, tag, and hand each packet to the IP layer. */
#include <linux/tcp.h>

#include "compat.h"
#include "crypto.h"
#include "datapath.h"

static bool read_packet(const struct sk_buff *skb, u8 family, struct hopper_packet *packet)
{
	u32 at = hopper_ip_header_len(family), len = skb->len - at;
	u8 transport[sizeof(struct tcphdr)];

	memset(packet, 0, sizeof(*packet));
	hopper_read_addresses(&packet->flow, family, skb_network_header(skb));
	packet->flow.protocol = family == HOPPER_IPV4 ? ip_hdr(skb)->protocol : ipv6_hdr(skb)->nexthdr;
	if (family == HOPPER_IPV4 && (ip_hdrlen(skb) != at || ip_is_fragment(ip_hdr(skb))))
		return false;
	return !skb_copy_bits(skb, at, transport, min_t(u32, len, sizeof(transport))) &&
	       hopper_read_ports(packet, transport, len);
}

/* `form` is HOPPER_ENCRYPTED or 0. */
static bool first_flow(const struct hopper_keyring *keyring, u32 form, struct hopper_outbound *out)
{
	hopper_for_each_epoch(epoch, keyring) {
		hopper_epoch_cut(epoch, &out->packet.flow, &out->packet.keyed);
		for (u32 flags = 0; flags <= HOPPER_PORT_FLAGS && hopper_try_flags(&out->packet, form | flags);
		     flags++) {
			out->entry = hopper_index_find(&epoch->flows, &out->packet.keyed);
			if (!out->entry)
				continue;
			out->packet.flow.receiver_free = out->packet.keyed.receiver_free;
			out->params = &epoch->summary->params;
			out->packet.epoch = hopper_epoch_id(epoch->summary->number, false);
			out->packet.tag_len = out->params->tag_len;
			return true;
		}
	}
	return false;
}

enum hopper_verdict hopper_find_flow(const struct hopper_context *context, struct hopper_outbound *out)
{
	out->is_secret = context->keyring->encrypted_flows && first_flow(context->keyring, HOPPER_ENCRYPTED, out);
	if (!out->is_secret && !first_flow(context->keyring, 0, out))
		return hopper_try_unmanaged(context, &out->packet, true, HOPPER_NO_FLOW);
	out->packet.instance = READ_ONCE(context->node->lease.instance);
	return (u64)atomic64_read(out->entry->sequence) < READ_ONCE(context->node->lease.end) ? HOPPER_PASSED :
												HOPPER_NO_FLOW;
}

enum hopper_verdict hopper_choose_flow(const struct hopper_context *context, const struct sk_buff *skb,
				       struct hopper_outbound *out)
{
	enum hopper_verdict verdict;

	if (!read_packet(skb, context->family, &out->packet) || hopper_is_wrapper(out->packet.flow.protocol)) {
		out->is_secret = hopper_keyring_has_secrets(context->keyring, &out->packet.flow);
		return HOPPER_NO_FLOW;
	}
	verdict = hopper_find_flow(context, out);
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (!skb_dst(skb))
		return HOPPER_NO_FLOW;
	out->mtu = min(context->keyring->summary.mtu, dst_mtu(skb_dst(skb)));
	return hopper_piece_len(&out->packet, out->mtu) ? HOPPER_PASSED : HOPPER_TOO_BIG;
}

void hopper_note_request(const struct hopper_context *context, const struct hopper_packet *packet)
{
	const struct hopper_broadcasts *broadcasts = &context->keyring->summary.broadcasts;

	if (!hopper_is_request(packet))
		return;
	if (hopper_has_network(&packet->flow))
		hopper_requests_note_crowd(&context->node->requests, packet, broadcasts);
	else
		hopper_requests_note(&context->node->requests, packet, broadcasts);
}

/* Stops at the lease's end, so that the count neither wraps nor runs ahead of a lease to come. */
static bool take_sequence(struct hopper_node *node, struct hopper_outbound *out)
{
	s64 next = atomic64_read(out->entry->sequence);

	do {
		if ((u64)next >= READ_ONCE(node->lease.end))
			return false;
	} while (!atomic64_try_cmpxchg(out->entry->sequence, &next, next + 1));
	out->packet.sequence = next;
	return true;
}

bool hopper_seal(const struct hopper_context *context, struct hopper_outbound *out, u8 *header, u32 len)
{
	u8 *tag = header + HOPPER_HEADER_LEN;
	const struct hopper_message message = {
		out->params, header,
		tag,	     tag + out->packet.tag_len,
		len,	     hopper_is_to_group(&context->keyring->summary.broadcasts, &out->packet.flow)
	};

	if (!take_sequence(context->node, out)) {
		hopper_drop(context, HOPPER_NO_FLOW, &out->packet.flow);
		return false;
	}
	hopper_write_header(header, &out->packet);
	if (!hopper_message_tag(&message, &out->packet, out->entry->record + sizeof(struct hopper_flow))) {
		hopper_drop(context, HOPPER_NO_ROOM, &out->packet.flow);
		return false;
	}
	hopper_count(context->node, HOPPER_SENT);
	return true;
}

static void drop(const struct hopper_context *context, struct sk_buff *skb, const struct hopper_outbound *out,
		 enum hopper_verdict reason)
{
	hopper_drop(context, reason, &out->packet.flow);
	kfree_skb(skb);
}

/* The packet is linear and writable, its checksums are complete, and it has room in front. */
static void tag_and_send(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out)
{
	u32 ip_len = hopper_ip_header_len(context->family), added = HOPPER_HEADER_LEN + out->packet.tag_len;

	skb_push(skb, added);
	memmove(skb->data, skb->data + added, ip_len);
	if (!hopper_seal(context, out, skb->data + ip_len, skb->len - ip_len - added))
		return kfree_skb(skb);
	hopper_write_ip(skb->data, context->family, HOPPER_IP_PROTOCOL, skb->len - ip_len, HOPPER_DONT_FRAGMENT);
	skb_reset_network_header(skb);
	skb_set_transport_header(skb, ip_len);

	/* Forget what would make the layers below treat it as the inner packet. */
	memset(skb->cb, 0, sizeof(skb->cb));
	skb->ip_summed = CHECKSUM_NONE;
	skb->encapsulation = false;
	nf_reset_ct(skb);
	context->state->okfn(context->state->net, context->state->sk, skb);
}

static u32 headroom(const struct sk_buff *skb, const struct hopper_outbound *out)
{
	return LL_RESERVED_SPACE(skb->dev) + HOPPER_HEADER_LEN + out->packet.tag_len;
}

static struct sk_buff *cut_piece(const struct sk_buff *skb, const struct hopper_outbound *out, u32 size)
{
	u32 ip_len = hopper_ip_header_len(out->packet.flow.family);
	struct sk_buff *piece = alloc_skb(headroom(skb, out) + ip_len + HOPPER_FRAGMENT_LEN + size, GFP_ATOMIC);

	if (!piece)
		return NULL;
	skb_reserve(piece, headroom(skb, out));
	skb_put_data(piece, skb->data, ip_len);
	hopper_write_fragment(skb_put(piece, HOPPER_FRAGMENT_LEN), &out->packet);
	if (skb_copy_bits(skb, ip_len + out->packet.fragment_offset, skb_put(piece, size), size)) {
		kfree_skb(piece);
		return NULL;
	}
	/* All that routing and queueing go by, such as a launch time. Its offsets are into the other buffer. */
	skb_copy_header(piece, skb);
	skb_unset_mac_header(piece);
	/* The socket pays for each piece, so a fast sender waits for the link as it would without us. */
	if (skb->sk)
		skb_set_owner_w(piece, skb->sk);
	return piece;
}

static void send_in_pieces(const struct hopper_context *context, struct sk_buff *skb,
			   const struct hopper_outbound *whole)
{
	struct hopper_outbound out = *whole;
	u32 total = skb->len - hopper_ip_header_len(context->family);
	u32 room = hopper_piece_len(&out.packet, out.mtu);
	/* IPv4's own identification will not do: Linux leaves it 0 where DF is set. */
	u32 id = atomic_inc_return(&context->node->fragment_id);

	if (total > U16_MAX)
		return drop(context, skb, whole, HOPPER_TOO_BIG);
	out.packet.in_pieces = true;
	out.packet.fragment_id = context->family == HOPPER_IPV4 ? (u16)id : id;
	for (u32 done = 0; done < total; done += room) {
		struct sk_buff *piece;

		out.packet.fragment_offset = done;
		out.packet.more_pieces = total - done > room;
		piece = cut_piece(skb, &out, min(room, total - done));
		if (!piece)
			return drop(context, skb, whole, HOPPER_NO_ROOM);
		tag_and_send(context, piece, &out);
	}
	consume_skb(skb);
}

static void send_segment(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out)
{
	u32 ip_len = hopper_ip_header_len(context->family);
	bool fits = skb->len - ip_len <= hopper_payload_room(&out->packet, out->mtu);

	/* A private copy comes first: pages that an application lent us could change under the checksum or the hash. */
	if (fits && hopper_make_room(skb, out, headroom(skb, out)))
		return drop(context, skb, out, HOPPER_NO_ROOM);
	if (skb->ip_summed == CHECKSUM_PARTIAL && skb_csum_hwoffload_help(skb, 0))
		return drop(context, skb, out, HOPPER_NO_ROOM);
	hopper_meter(context, &out->packet, HOPPER_WAY_SENT, skb->len - ip_len);
	if (!fits)
		return send_in_pieces(context, skb, out);
	if (out->packet.flow.protocol == IPPROTO_TCP)
		hopper_fit_mss(context, skb->data + ip_len, out->mtu);
	tag_and_send(context, skb, out);
}

/* A connection from before the keys, a longer tag or a lower path MTU leaves TCP's own segment size too large. */
static int fit_tcp_segments(struct sk_buff *skb, const struct hopper_outbound *out)
{
	u32 room;

	if (!skb_is_gso_tcp(skb) || skb->encapsulation)
		return 0;
	room = hopper_payload_room(&out->packet, out->mtu) - tcp_hdrlen(skb);
	if (skb_shinfo(skb)->gso_size <= room)
		return 0;
	if (skb_unclone(skb, GFP_ATOMIC) || (skb_has_frag_list(skb) && skb_linearize(skb)))
		return -ENOMEM;
	skb_shinfo(skb)->gso_size = room;
	skb_shinfo(skb)->gso_type &= ~SKB_GSO_FRAGLIST;
	return 0;
}

void hopper_send(const struct hopper_context *context, struct sk_buff *skb, struct hopper_outbound *out)
{
	struct sk_buff *segments, *next;

	if (!out->is_secret && hopper_has_routing(&context->keyring->summary.legacy))
		hopper_copy_routing(context, skb);
	if (!skb_is_gso(skb))
		return send_segment(context, skb, out);

	segments = fit_tcp_segments(skb, out) ? NULL : skb_gso_segment(skb, 0);
	if (IS_ERR_OR_NULL(segments))
		return drop(context, skb, out, HOPPER_NO_ROOM);
	consume_skb(skb);
	skb_list_walk_safe(segments, skb, next) {
		skb_mark_not_on_list(skb);
		send_segment(context, skb, out);
	}
}
