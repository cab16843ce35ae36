/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A frame from the device's own stack: choose the flow, cut it into pieces if need be, and tag
 * each. */
#include "alarms.h"
#include "bridge.h"
#include "macs.h"
#include "neighbours.h"
#include "requests.h"
#include "rewrite.h"
#include "roles.h"

struct choice {
	const struct hopper_epoch *epoch;
	const u8 *keys;
	u64 *sequence;
};

/* Only the first fragment of a datagram has its ports. Two threads may be sending one each. */
struct cut_datagram {
	u32 id;
	u16 source_port;
	u16 destination_port;
};

static struct cut_datagram cut[2];
static u32 fragment_id;

static bool recall_ports(struct hopper_packet *packet)
{
	if (packet->fragment_offset) {
		const struct cut_datagram *first = &cut[cut[0].id != packet->fragment_id];

		packet->source_port = first->source_port;
		packet->destination_port = first->destination_port;
		return first->id == packet->fragment_id;
	}
	if (packet->in_pieces) {
		cut[1] = cut[0];
		cut[0] = (struct cut_datagram){ packet->fragment_id, packet->source_port,
						packet->destination_port };
	}
	return true;
}

/* The flags count up in the order that the protocol prefers them. */
static bool choose_in(const struct hopper_epoch *epoch, struct hopper_packet *packet,
		      struct choice *choice)
{
	enum { FLAGS_AT = 1, PROTOCOL_AT = 2, PORT_AT = 4, ADDRESSES_AT = 8 };
	struct hopper_records records = epoch->records;
	struct hopper_flow *flow = &packet->flow;
	u32 best = HOPPER_FLAGS + 1;
	const u8 *one;

	for (u32 i = 0; best && (one = hopper_records_next(&records, HOPPER_RECORD_FLOW)); i++) {
		if (one[FLAGS_AT] < best && one[0] == flow->family &&
		    one[PROTOCOL_AT] == flow->protocol &&
		    hopper_get_be(16, one + PORT_AT) == hopper_port_field(packet, one[FLAGS_AT]) &&
		    !memcmp(one + ADDRESSES_AT, (const u8 *)flow + ADDRESSES_AT,
			    sizeof(*flow) - ADDRESSES_AT)) {
			best = one[FLAGS_AT];
			memcpy(flow, one, ADDRESSES_AT);
			choice->epoch = epoch;
			choice->keys = one + sizeof(*flow);
			choice->sequence = epoch->sequences ? epoch->sequences + i :
							      &hopper_node.unused_sequence;
		}
	}
	return best <= HOPPER_FLAGS;
}

static bool choose(struct hopper_packet *packet, struct choice *choice)
{
	const struct hopper_epoch *epochs = hopper_node.keyring.epochs;
	const struct hopper_epoch *control = epochs + HOPPER_FIRST_CONTROL;

	if (HOPPER_HAS(FOLLOW) && !packet->in_pieces &&
	    packet->source_port == packet->destination_port &&
	    choose_in(control + (hopper_node.control_turn && control[1].params.macs), packet,
		      choice)) {
		return true;
	}
	return choose_in(&epochs[0], packet, choice) || choose_in(&epochs[1], packet, choice);
}

/* Builds the tagged frame in front of `len` bytes of payload, from the original's `outer` headers.
 */
static enum hopper_verdict send_tagged(const u8 *outer, const struct hopper_link *link,
				       struct hopper_packet *packet, const struct choice *choice,
				       u8 *payload, u32 len)
{
	u8 family = packet->flow.family;
	u32 front = link->at + (hopper_is_ethernet(family) ? 0 : hopper_ip_header_len(family));
	u32 added = HOPPER_HEADER_LEN + packet->tag_len;
	u8 *frame = payload - added - front;

	if (*choice->sequence >= hopper_node.lease_end) {
		return HOPPER_NO_FLOW;
	}
	packet->sequence = (*choice->sequence)++;
	if (packet->sequence >= hopper_node.unused_sequence) {
		hopper_node.unused_sequence = packet->sequence + 1;
	}
	hopper_write_header(payload - HOPPER_HEADER_LEN, packet);
	if (!hopper_make_tag(&choice->epoch->params, choice->keys, payload - HOPPER_HEADER_LEN,
			     HOPPER_HEADER_LEN + len, payload - packet->tag_len)) {
		return HOPPER_NO_ROOM;
	}
	hopper_write_header(frame + front, packet);
	memcpy(frame, outer, front);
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
			       const struct choice *choice)
{
	u32 mtu = hopper_node.keyring.mtu < HOPPER_LINK_MTU ? hopper_node.keyring.mtu :
							      HOPPER_LINK_MTU;
	u32 added = HOPPER_HEADER_LEN + choice->epoch->params.tag_len, left = packet->payload_len,
	    room;
	u8 outer[22 + 40], *payload = hopper_node.frame + packet->header_at;
	bool more_follow = packet->more_pieces;
	enum hopper_verdict verdict;

	memcpy(outer, hopper_node.frame, sizeof(outer));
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
	room = mtu - hopper_ip_header_len(packet->flow.family) - added;
	if (!packet->in_pieces && left <= room) {
		return send_tagged(outer, link, packet, choice, payload, left);
	}
	/* A whole packet's own identification will not do: with DF set it may always be 0. */
	if (!packet->in_pieces) {
		packet->fragment_id = fragment_id++ & 0xffff;
	}
	packet->in_pieces = true;
	room = (room - HOPPER_FRAGMENT_LEN) & ~7u;
	do {
		u32 size = left < room ? left : room;

		left -= size;
		packet->more_pieces = left || more_follow;
		hopper_write_fragment(payload - HOPPER_FRAGMENT_LEN, packet);
		verdict = send_tagged(outer, link, packet, choice, payload - HOPPER_FRAGMENT_LEN,
				      HOPPER_FRAGMENT_LEN + size);
		payload += size;
		packet->fragment_offset += size;
	} while (left && verdict == HOPPER_SENT);
	return verdict;
}

static bool stays_untagged(const struct hopper_flow *flow)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;

	return keyring->stage > HOPPER_TAG ||
	       (keyring->stage == HOPPER_TAG &&
		hopper_find_address(keyring->settings, HOPPER_RECORD_UNREADY, flow->family,
				    flow->receiver));
}

enum hopper_verdict hopper_send(size_t len)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	enum hopper_verdict verdict;
	struct hopper_origin origin;
	struct hopper_packet packet;
	struct hopper_link link;
	struct choice choice;
	bool readable, chosen, control;

	hopper_read_link(len, &link);
	readable = hopper_read_plain(&link, &packet) && recall_ports(&packet);
	chosen = readable && (HOPPER_HAS(ETHERNET) || packet.flow.family != HOPPER_ETHERNET) &&
		 choose(&packet, &choice);
	control = chosen && hopper_is_control(choice.epoch->id);
	/* Also when it leaves untagged, so that a connection outlasts a change of stage. */
	if ((chosen ? !control : readable && keyring->stage != HOPPER_ENFORCE) &&
	    hopper_is_request(&packet)) {
		hopper_note_request(&packet,
				    hopper_is_to_group(&keyring->broadcasts, &packet.flow));
	}

	if (control || (chosen && !stays_untagged(&packet.flow))) {
		verdict = tag(&link, &packet, &choice);
		/* A stage spares only too_big: other failures leave it half rewritten. */
		if (verdict == HOPPER_SENT ||
		    !hopper_settle(verdict,
				   verdict == HOPPER_TOO_BIG ? keyring->stage : HOPPER_ENFORCE,
				   &packet.flow, HOPPER_NO_PORT)) {
			return verdict;
		}
	}
	if (!chosen && hopper_answer_neighbour(&link)) {
		return HOPPER_PASSED;
	}
	if (!chosen && !hopper_legacy_rule(&link, 0, &origin) &&
	    !hopper_settle(HOPPER_NO_FLOW, keyring->stage, hopper_plain_flow(&link, &packet),
			   HOPPER_NO_PORT)) {
		return HOPPER_NO_FLOW;
	}
	hopper_switch(hopper_node.frame, len, HOPPER_NO_PORT);
	return HOPPER_PASSED;
}
