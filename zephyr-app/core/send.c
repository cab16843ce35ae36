/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A frame from the device's own stack: cut it into pieces if need be, and tag each. */
#include "base/alarms.h"
#include "base/bridge.h"
#include "choice.h"
#include "datagrams.h"
#include "message.h"
#include "neighbours.h"
#include "base/requests.h"
#include "rewrite.h"
#include "roles.h"
#include "secrets.h"

static u32 fragment_id;

/* Builds the tagged frame in front of `len` bytes of payload, from the original's `outer` headers.
 */
static enum hopper_verdict send_tagged(const u8 *outer, const struct hopper_link *link,
				       struct hopper_packet *packet,
				       const struct hopper_choice *choice, u8 *payload, u32 len)
{
	u8 family = packet->flow.family;
	u32 front = link->at + (hopper_is_ethernet(family) ? 0 : hopper_ip_header_len(family));
	u32 added = HOPPER_HEADER_LEN + packet->tag_len;
	u8 *header = payload - added, *frame = header - front;
	const struct hopper_message message = {
		.params = &choice->epoch->params,
		.header = header,
		.tag = header + HOPPER_HEADER_LEN,
		.payload = payload,
		.len = len,
		.to_group = hopper_seals_for_group(choice->epoch, &packet->flow),
	};

	if (*choice->sequence >= hopper_node.lease_end) {
		return HOPPER_NO_FLOW;
	}
	packet->sequence = (*choice->sequence)++;
	if (packet->sequence >= hopper_node.unused_sequence) {
		hopper_node.unused_sequence = packet->sequence + 1;
	}
	hopper_write_header(header, packet);
	if (!hopper_message_tag(&message, packet, choice->keys)) {
		return HOPPER_NO_ROOM;
	}
	hopper_copy(frame, outer, front);
	if (hopper_is_ethernet(family)) {
		hopper_put_be(16, frame + front - 2, HOPPER_ETHERTYPE);
	} else {
		hopper_write_ip(frame + link->at, family, HOPPER_IP_PROTOCOL, added + len,
				HOPPER_DONT_FRAGMENT);
	}
	hopper_node.counts.packets[HOPPER_SENT] +=
		hopper_switch(frame, front + added + len, HOPPER_NO_PORT);
	return HOPPER_SENT;
}

/* Each piece's headers overwrite the end of the one before, which has left. */
static enum hopper_verdict tag(const struct hopper_link *link, struct hopper_packet *packet,
			       const struct hopper_choice *choice)
{
	u32 mtu = hopper_node.keyring.mtu < HOPPER_LINK_MTU ? hopper_node.keyring.mtu :
							      HOPPER_LINK_MTU;
	u32 added = HOPPER_HEADER_LEN + choice->epoch->params.tag_len, left = packet->payload_len,
	    room;
	u8 outer[64], *payload = hopper_node.frame + packet->header_at;
	bool more_follow = HOPPER_KNOWS_FRAGMENTS && packet->more_pieces;
	enum hopper_verdict verdict;

	hopper_copy(outer, hopper_node.frame, sizeof(outer));
	packet->epoch = choice->epoch->id;
	packet->tag_len = choice->epoch->params.tag_len;
	packet->instance = hopper_node.instance;
	if (hopper_is_ethernet(packet->flow.family)) {
		if (added + 2 + left > HOPPER_LINK_MTU) {
			return HOPPER_TOO_BIG;
		}
		hopper_put_be(16, payload - 2, left);
		return send_tagged(outer, link, packet, choice, payload - 2, 2 + left);
	}
	if (!packet->in_pieces && (int)left <= hopper_payload_room(packet, mtu)) {
		return send_tagged(outer, link, packet, choice, payload, left);
	}
	if (HOPPER_KNOWS_FRAGMENTS && packet->in_pieces) {
		u32 taken = hopper_take_tail(packet->fragment_offset, payload);

		payload -= taken;
		left += taken;
		packet->fragment_offset -= taken;
	} else {
		/* Its own identification will not do: with DF set it may always be 0. */
		packet->fragment_id = fragment_id++ & 0xffff;
	}
	packet->in_pieces = true;
	room = hopper_piece_len(packet, mtu);
	do {
		u32 size = left < room ? left : room;

		left -= size;
		packet->more_pieces = left || more_follow;
		hopper_write_fragment(payload - HOPPER_FRAGMENT_LEN, packet);
		verdict = send_tagged(outer, link, packet, choice, payload - HOPPER_FRAGMENT_LEN,
				      HOPPER_FRAGMENT_LEN + size);
		payload += size;
		packet->fragment_offset += size;
	} while (left && verdict == HOPPER_SENT &&
		 !(more_follow && hopper_keep_tail(packet->fragment_offset, payload, left)));
	return verdict;
}

static bool is_unready(const struct hopper_flow *flow)
{
	return hopper_covers(hopper_node.keyring.settings, HOPPER_RECORD_UNREADY, flow->family,
			     flow->receiver);
}

/* Reads the frame and chooses its flow. An error that would give a secret away is cut first, or in
 * lean firmware gets no flow. */
static void prepare(size_t len, struct hopper_link *link, struct hopper_packet *packet,
		    struct hopper_choice *choice)
{
	hopper_choose(len, link, packet, choice);
	if (!HOPPER_SEALED_SUITES || !hopper_node.has_decrypted || !choice->readable ||
	    choice->secret) {
		return;
	}
	if (HOPPER_HAS(LEAN)) {
		choice->secret = hopper_may_quote(packet);
		choice->epoch = choice->secret ? NULL : choice->epoch;
	} else if ((len = hopper_cut_error(link, packet))) {
		if (packet->in_pieces) {
			hopper_forget_datagram();
		}
		hopper_choose(len, link, packet, choice);
	}
}

static void count_open_datagrams(const struct hopper_packet *packet)
{
	if (!packet->fragment_offset) {
		hopper_node.open_datagrams++;
	} else if (!packet->more_pieces && hopper_node.open_datagrams) {
		hopper_node.open_datagrams--;
	}
}

/* For a frame that no flow carries. */
static bool is_legacy(const struct hopper_link *link, const struct hopper_choice *choice)
{
	struct hopper_origin origin;

	return !choice->secret && hopper_legacy_rule(link, 0, &origin);
}

bool hopper_refuse(size_t len)
{
	struct hopper_choice choice;
	struct hopper_packet packet;
	struct hopper_link link;

	hopper_read_link(len, &link);
	/* Choosing a fragment's flow would note the fragment as sent. */
	if (hopper_read_plain(&link, &packet) && packet.in_pieces) {
		return false;
	}
	hopper_choose(len, &link, &packet, &choice);
	if (choice.epoch || (choice.readable && hopper_is_unmanaged(&packet)) ||
	    is_legacy(&link, &choice) ||
	    (!choice.secret && hopper_node.keyring.stage != HOPPER_ENFORCE)) {
		return false;
	}
	return !hopper_settle(HOPPER_NO_FLOW, HOPPER_ENFORCE, hopper_plain_flow(&link, &packet),
			      HOPPER_NO_PORT);
}

enum hopper_verdict hopper_send(size_t len)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	enum hopper_verdict verdict;
	struct hopper_choice choice;
	struct hopper_packet packet;
	struct hopper_link link;
	bool chosen, control, unmanaged;
	u8 stage;

	prepare(len, &link, &packet, &choice);
	if (HOPPER_FRAGMENTS && choice.readable && packet.in_pieces) {
		count_open_datagrams(&packet);
	}
	chosen = choice.epoch;
	control = chosen && hopper_is_control(choice.epoch->id);
	unmanaged = !chosen && choice.readable && hopper_is_unmanaged(&packet);
	stage = choice.secret ? HOPPER_ENFORCE : keyring->stage;
	/* Also when it leaves untagged, so that a connection outlasts a change of stage. */
	if ((chosen ? !control : unmanaged || (choice.readable && stage != HOPPER_ENFORCE)) &&
	    hopper_is_request(&packet)) {
		hopper_note_request(&packet, &keyring->broadcasts);
	}

	if (control ||
	    (chosen && hopper_stage_tags(stage, &packet.flow, is_unready(&packet.flow)))) {
		verdict = tag(&link, &packet, &choice);
		/* A stage lets only too_big through: other failures leave it half rewritten. */
		if (verdict == HOPPER_SENT ||
		    !hopper_settle(verdict, verdict == HOPPER_TOO_BIG ? stage : HOPPER_ENFORCE,
				   &packet.flow, HOPPER_NO_PORT)) {
			return verdict;
		}
	}
	if (!chosen && hopper_answer_neighbour(&link)) {
		return HOPPER_PASSED;
	}
	if (!chosen && !unmanaged && !is_legacy(&link, &choice) &&
	    !hopper_settle(HOPPER_NO_FLOW, stage, hopper_plain_flow(&link, &packet),
			   HOPPER_NO_PORT)) {
		return HOPPER_NO_FLOW;
	}
	hopper_switch(hopper_node.frame, link.len, HOPPER_NO_PORT);
	return HOPPER_PASSED;
}
