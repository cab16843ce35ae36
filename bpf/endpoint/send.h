/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tagging a whole, finished packet: choose the flow, cut it into pieces if need be, and tag each. */
#ifndef HOPPER_ENDPOINT_SEND_H
#define HOPPER_ENDPOINT_SEND_H

#include "fragments.h"
#include "judge.h"
#include "seal.h"
#include "stamps.h"

HOPPER_OUTLINE int name_ends(struct hopper_packet *packet, const struct hopper_config *config, u32 epoch)
{
	HOPPER_NONNULL(packet && config);
	packet->keyed = packet->flow;
	cut_ends(config, epoch, &packet->keyed);
	return 0;
}

/* `form` is HOPPER_ENCRYPTED or 0. */
static __noinline struct hopper_entry *first_flow(struct work *work, const struct hopper_config *config, u32 form)
{
	struct hopper_packet *packet = &work->packet;

	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_LIVE_EPOCHS * (HOPPER_PORT_FLAGS + 1); i++) {
		const struct hopper_endpoint_epoch *epoch = &config->epochs[i / (HOPPER_PORT_FLAGS + 1)];
		struct hopper_entry *entry;

		if (!epoch->params.macs)
			continue;
		if (!(i & HOPPER_PORT_FLAGS))
			name_ends(packet, config, i / (HOPPER_PORT_FLAGS + 1));
		if (!hopper_try_flags(packet, form | (i & HOPPER_PORT_FLAGS)))
			continue;
		entry = find_flow(work, config, HOPPER_ENTRY_FLOW, i / (HOPPER_PORT_FLAGS + 1), &packet->keyed);
		if (!entry)
			continue;
		packet->flow.receiver_free = packet->keyed.receiver_free;
		packet->flow.sender_free = packet->keyed.sender_free;
		work->params = epoch->params;
		packet->epoch = hopper_epoch_id(epoch->number, false);
		packet->tag_len = epoch->params.tag_len;
		packet->instance = config->instance;
		return entry;
	}
	return NULL;
}

HOPPER_INLINE struct hopper_entry *choose_flow(struct work *work, const struct hopper_config *config)
{
	return (config->encrypted_flows ? first_flow(work, config, HOPPER_ENCRYPTED) : NULL) ?:
		       first_flow(work, config, 0);
}

HOPPER_OUTLINE int has_flow(struct work *work, const struct hopper_config *config)
{
	return work && config && choose_flow(work, config);
}

/* For a packet that has been let through with no flow, which may come into the policy before `enforce` does. */
HOPPER_OUTLINE int note_flowless(struct work *work, const struct hopper_config *config)
{
	HOPPER_NONNULL(work && config);
	if (!work->is_readable || !hopper_has_ports(work->packet.flow.protocol) || !recall_ports(&work->packet, config))
		return 0;
	work->packet.keyed = (struct hopper_flow){};
	return note_request(&work->packet, &config->summary.broadcasts, config->serves_networks);
}

HOPPER_INLINE enum hopper_verdict take_sequence(struct work *work, const struct hopper_config *config)
{
	u64 *sent = look_up(hopper_sent, packet.keyed), count;

	if (!sent) {
		(void)insert(hopper_sent, packet.keyed, zeros);
		sent = look_up(hopper_sent, packet.keyed);
		if (!sent)
			return HOPPER_NO_ROOM;
	}
	count = __sync_fetch_and_add(sent, 1);
	work->packet.sequence = config->lease_start + count;
	return count < config->lease_end - config->lease_start ? HOPPER_SENT : HOPPER_NO_FLOW;
}

/* Each MAC is copied whole, and the next one overwrites its excess: the verifier cannot follow a loop over bytes. */
HOPPER_OUTLINE int place_tag(struct work *work, u32 at)
{
	HOPPER_NONNULL(work);
	u8 *tag = work->head.bytes + (at & 0x7f);
	u32 mac_len = work->params.mac_len, macs = work->params.macs, first = hopper_macs_at(&work->params);

	/* The paper's suites write their MACs over these. */
	hopper_copy16(tag, work->seal.result);
	tag[HOPPER_TAG_SEAL_LEN] = work->packet.flow.receiver_free;
	tag[HOPPER_TAG_SEAL_LEN + 1] = work->packet.flow.sender_free;
	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_MAX_MACS && i < macs; i++)
		hopper_copy16(tag + ((first + i * mac_len) & (HOPPER_MAX_TAG - 1)),
			      work->macs.bytes + i * HOPPER_KEY_LEN);
	HOPPER_UNALIGNED(u32, tag + at_most(first + macs * mac_len, HOPPER_MAX_TAG)) = 0;
	return 0;
}

HOPPER_OUTLINE int write_header(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return HOPPER_NO_ROOM;
	enum hopper_verdict verdict = take_sequence(work, config);

	hopper_write_header(message_at(work, work->at), &work->packet);
	return verdict;
}

/* work->head still starts with the outer headers. Returns their length with our header and the tag. */
HOPPER_OUTLINE int write_front(struct work *work)
{
	HOPPER_NONNULL(work);
	u8 *header = message_at(work, work->at), family = work->packet.flow.family;
	u32 front = work->link.at, added = HOPPER_HEADER_LEN + work->packet.tag_len;

	if (family == HOPPER_ETHERNET) {
		hopper_put_be(16, work->head.bytes + ((front - 2) & 0x1f), HOPPER_ETHERTYPE);
	} else {
		hopper_write_ip(work->head.bytes + (front & 0x1f), family, HOPPER_IP_PROTOCOL, added + work->len,
				HOPPER_DONT_FRAGMENT);
		front += hopper_ip_header_len(family);
	}
	hopper_copy16(work->head.bytes + at_most(front, 0x3f), header);
	place_tag(work, front + HOPPER_HEADER_LEN);
	return front + added;
}

HOPPER_OUTLINE int seal_message(struct work *work, const struct hopper_config *config, const struct hopper_keys *keys)
{
	HOPPER_NONNULL(work);
	int failed = begin_seal(work, config, keys, work->params.macs) ||
		     (hopper_is_encrypted(&work->packet.flow) && crypt_bulk(work)) || compute_seal(work);

	end_seal(work);
	return failed;
}

/* Makes the packet the tagged form of the message at work->at. Inlined, since the crypto needs most of the stack. */
HOPPER_INLINE int tag_message(struct __sk_buff *skb, struct work *work, const struct hopper_config *config,
			      const struct hopper_keys *keys)
{
	int verdict = write_header(work, config), front_len;

	if (verdict != HOPPER_SENT)
		return verdict;
	if (hopper_is_sealed(work->params.suite) && seal_message(work, config, keys))
		return HOPPER_NO_ROOM;
	if (compute_macs(work, keys, work->params.macs))
		return HOPPER_NO_ROOM;
	front_len = write_front(work);
	return rebuild(skb, work, front_len, work->at + HOPPER_HEADER_LEN, work->len) ? HOPPER_NO_ROOM : HOPPER_SENT;
}

HOPPER_INLINE u8 *end_of_message(struct work *work)
{
	return message_at(work, work->at + HOPPER_HEADER_LEN + work->len);
}

/* Its headers overwrite the end of the piece before, which has left. The start of the next is put by. */
HOPPER_OUTLINE int begin_piece(struct work *work, u32 size)
{
	HOPPER_NONNULL(work);
	const u8 *next;

	hopper_write_fragment(message_at(work, work->at) + HOPPER_HEADER_LEN, &work->packet);
	work->len = HOPPER_FRAGMENT_LEN + size;
	next = end_of_message(work);
	HOPPER_UNROLL
	for (int i = 0; i < TRAMPLED_LEN / 8; i++)
		work->trampled[i] = HOPPER_UNALIGNED(u64, next + 8 * i);
	return 0;
}

HOPPER_OUTLINE int end_piece(struct work *work, u32 size)
{
	HOPPER_NONNULL(work);
	u8 *next = end_of_message(work);

	HOPPER_UNROLL
	for (int i = 0; i < TRAMPLED_LEN / 8; i++)
		HOPPER_UNALIGNED(u64, next + 8 * i) = work->trampled[i];
	work->at += size;
	work->packet.fragment_offset += size;
	return 0;
}

HOPPER_OUTLINE int count_sent(void)
{
	count_verdict(HOPPER_SENT);
	return 0;
}

HOPPER_INLINE u32 left_to_send(const struct work *work)
{
	return work->packet.payload_len - (work->at - FIRST_PIECE_AT);
}

/* Sends all but the last piece, which the packet becomes. */
HOPPER_INLINE int tag_in_pieces(struct __sk_buff *skb, struct work *work, const struct hopper_config *config,
				const struct hopper_keys *keys, u32 room)
{
	struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);

	if (!endpoint)
		return HOPPER_NO_ROOM;
	struct hopper_packet *packet = &work->packet;
	bool more_follow = packet->more_pieces;

	/* A whole packet's own identification will not do: with DF set it may always be 0. */
	if (!packet->in_pieces)
		packet->fragment_id = __sync_fetch_and_add(&endpoint->fragment_id, 1);
	if (packet->flow.family == HOPPER_IPV4)
		packet->fragment_id &= 0xffff;
	packet->in_pieces = packet->more_pieces = true;
	work->at = FIRST_PIECE_AT;
	HOPPER_KEEP_LOOP
	for (int i = 0; i < HOPPER_ENDPOINT_MTU / HOPPER_MIN_PIECE && left_to_send(work) > room; i++) {
		int verdict;

		begin_piece(work, room);
		verdict = tag_message(skb, work, config, keys);
		if (verdict != HOPPER_SENT)
			return verdict;
		end_piece(work, room);
		bpf_clone_redirect(skb, work->ifindex, 0);
		count_sent();
	}
	packet->more_pieces = more_follow;
	begin_piece(work, left_to_send(work));
	return tag_message(skb, work, config, keys);
}

HOPPER_INLINE int tag_packet(struct __sk_buff *skb, struct work *work, const struct hopper_config *config,
			     const struct hopper_keys *keys, u32 link_mtu, bool is_frame)
{
	struct hopper_packet *packet = &work->packet;
	u32 added = HOPPER_HEADER_LEN + packet->tag_len, room,
	    mtu = link_mtu < config->summary.mtu ? link_mtu : config->summary.mtu;

	if (load_payload(skb, work, packet->header_at, packet->payload_len))
		return HOPPER_TOO_BIG;
	work->at = PAYLOAD_AT - HOPPER_HEADER_LEN;
	work->len = packet->payload_len;
	if (is_frame || packet->flow.family == HOPPER_ETHERNET) {
		hopper_put_be(16, work->message + PAYLOAD_AT - 2, work->len);
		work->at -= 2;
		work->len += 2;
		return added + work->len > link_mtu ? HOPPER_TOO_BIG : tag_message(skb, work, config, keys);
	}
	clamp_mss(work, config, link_mtu);
	mtu = mtu < HOPPER_ENDPOINT_MTU ? mtu : HOPPER_ENDPOINT_MTU;
	if (!packet->in_pieces && (int)work->len <= hopper_payload_room(packet, mtu))
		return tag_message(skb, work, config, keys);
	room = hopper_piece_len(packet, mtu);
	return room ? tag_in_pieces(skb, work, config, keys, room) : HOPPER_TOO_BIG;
}

/* Routing must not depend on keys, nor stop for a neighbour that has yet to get the rule. So it leaves both ways. */
HOPPER_OUTLINE int needs_copy(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return false;
	u32 rule = hopper_rule_of(&config->summary.legacy, &work->head, &work->link);

	if (!hopper_is_routing(rule) || hopper_is_encrypted(&work->packet.flow))
		return false;
	read_origin(work, 0);
	return hopper_rule_holds(&config->summary.legacy, &config->legacy_senders, rule, &work->origin);
}

HOPPER_OUTLINE int is_unready(struct work *work, const struct hopper_config *config)
{
	return work && config &&
	       find_address(work, config, HOPPER_ENTRY_UNREADY, 0, work->packet.flow.family,
			    work->packet.flow.receiver);
}

/*
 * HOPPER_SENT once it is tagged, HOPPER_PASSED if the stage has it leave as it is, or the reason to drop it. `is_frame`
 * spares the verifier the pieces, where the caller knows that it goes in Ethernet mode.
 */
TAKES_CONTEXT int send_on_flow(struct __sk_buff *skb, struct work *work, const struct hopper_config *config,
			       u32 is_frame)
{
	if (!work || !config)
		return HOPPER_NO_FLOW;
	struct hopper_packet *packet = &work->packet;
	const struct hopper_entry *entry = choose_flow(work, config);

	/* What NAT has given our address with no flow of its own may only answer, as on a port that we forward. */
	if (!entry || (work->from == NO_OWN_FLOW && !(packet->flow.flags & HOPPER_REPLY)))
		return HOPPER_NO_FLOW;
	/* Also when it leaves untagged, so that a connection outlasts a change of stage. */
	if (hopper_is_request(packet))
		note_request(packet, &config->summary.broadcasts, hopper_has_network(&packet->flow));
	meter_plain(work, HOPPER_WAY_SENT);
	if (!hopper_stage_tags(work->stage, &packet->flow, is_unready(work, config)))
		return HOPPER_PASSED;
	if (hopper_has_routing(&config->summary.legacy) && needs_copy(work, config))
		bpf_clone_redirect(skb, work->ifindex, 0);
	return tag_packet(skb, work, config, &entry->keys, work->mtu, is_frame);
}

#endif
