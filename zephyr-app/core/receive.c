/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A frame from a port: a forwarder's checks if it is for another station, a receiver's if it is for
 * this one. */
#include "base/bridge.h"
#include "macs.h"
#include "base/requests.h"
#include "roles.h"
#include "secret.h"
#include "secrets.h"
#include "windows.h"

static struct hopper_allowances allowances;

/* A stack that cannot join pieces would take a later one for a whole packet, to any port. */
static bool cannot_join(const struct hopper_packet *packet)
{
	return !HOPPER_HAS(IPV4_PIECES) && packet->flow.family == HOPPER_IPV4 &&
	       hopper_is_partial(packet);
}

static bool is_unsolicited(const struct hopper_packet *packet)
{
	return hopper_needs_request(packet) && !hopper_was_requested(packet);
}

static enum hopper_verdict admit(const struct hopper_link *link, u32 port,
				 struct hopper_packet *packet, bool only_passes)
{
	struct hopper_origin origin;
	u32 rule = hopper_legacy_rule(link, port, &origin);

	if (!HOPPER_HAS(LEAN) && hopper_read_plain(link, packet) && hopper_is_unmanaged(packet)) {
		if (only_passes || !(cannot_join(packet) || is_unsolicited(packet))) {
			return HOPPER_LEGACY;
		}
		if (!rule) {
			return cannot_join(packet) ? HOPPER_TOO_BIG : HOPPER_UNSOLICITED;
		}
	}
	return hopper_charge(&allowances, &hopper_node.keyring.legacy, rule, &origin,
			     hopper_uptime() * (HOPPER_SECOND / 1000));
}

static const u8 *find_receiver(struct hopper_records records, const struct hopper_flow *flow)
{
	if (hopper_lacks_groups(flow) || (HOPPER_HAS(LEAN) && flow->receiver_free)) {
		return NULL;
	}
	if (HOPPER_NETWORKS && flow->receiver_free) {
		struct hopper_network network = { .address.family = flow->family,
						  .free_bits = flow->receiver_free };

		hopper_copy16(network.address.bytes, flow->receiver);
		return hopper_find(records, HOPPER_RECORD_NETWORK, &network, sizeof(network));
	}
	return hopper_find_address(records, HOPPER_RECORD_RECEIVER, flow->family, flow->receiver) ?:
		       hopper_find_address(records, HOPPER_RECORD_GROUP, flow->family,
					   flow->receiver);
}

static void find_share(const struct hopper_epoch *epoch, const struct hopper_flow *flow,
		       bool in_transit, struct hopper_share *share)
{
	struct hopper_records records = epoch->records;
	const u8 *record;

	share->keys = NULL;
	share->count = 0;
	if (HOPPER_HAS(FORWARDER) && in_transit) {
		while ((record = hopper_records_next(&records, HOPPER_RECORD_ROOT_KEY))) {
			share->indices[share->count++] = record[0];
		}
		return;
	}
	record = find_receiver(records, flow);
	if (record) {
		hopper_share_read(share, record, &epoch->params);
	}
}

/* The checks after parsing, in the protocol's order. */
static enum hopper_verdict check(struct hopper_packet *packet, bool in_transit, bool *duplicate)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	const struct hopper_epoch *epoch = hopper_epoch_by_id(keyring, packet->epoch);
	bool control = hopper_is_control(packet->epoch);
	struct hopper_share share;
	enum hopper_verdict verdict;

	if (!epoch) {
		return HOPPER_UNKNOWN_EPOCH;
	}
	if (!hopper_read_tag(packet, hopper_tag_of(&hopper_node.head, packet), &epoch->params,
			     &keyring->broadcasts)) {
		return HOPPER_MALFORMED;
	}
	find_share(epoch, &packet->keyed, in_transit, &share);
	verdict = hopper_check_fields(packet, share.count);
	if (verdict != HOPPER_PASSED) {
		return verdict;
	}
	if (control ? hopper_check_control(&keyring->controllers, packet) != HOPPER_PASSED :
		      !in_transit && hopper_lacks_type(packet)) {
		return HOPPER_WRONG_PORT;
	}
	verdict = hopper_check_tag(epoch, &share, packet);
	if (verdict != HOPPER_PASSED || in_transit) {
		return verdict;
	}
	if (cannot_join(packet)) {
		return HOPPER_TOO_BIG;
	}
	if (control) {
		hopper_node.control_heard = epoch - keyring->epochs - HOPPER_FIRST_CONTROL;
		return packet->destination_port == packet->source_port ? HOPPER_PASSED :
									 HOPPER_UNSOLICITED;
	}
	verdict = hopper_check_sequence(epoch, packet, duplicate);
	if (verdict == HOPPER_PASSED && is_unsolicited(packet)) {
		return HOPPER_UNSOLICITED;
	}
	return verdict;
}

/* A piece goes on as an IP fragment. */
static size_t strip(const struct hopper_link *link, const struct hopper_packet *packet, u8 **plain)
{
	u8 *frame = hopper_node.frame;
	u32 skipped;

	if (hopper_lacks_type(packet)) {
		return 0;
	}
	skipped = hopper_restore_headers(frame + link->at, packet);
	*plain = memmove(frame + HOPPER_HEADER_LEN + packet->tag_len + skipped, frame,
			 packet->header_at);
	return packet->header_at + packet->payload_len - skipped;
}

/* `packet` is null for a frame that goes on as it came. */
static size_t deliver(const struct hopper_link *link, const struct hopper_packet *packet,
		      bool verified, const u8 **plain)
{
	bool decrypted = packet && hopper_is_encrypted(&packet->flow);
	u8 *frame = hopper_node.frame;
	size_t len = packet ? strip(link, packet, &frame) : link->len;

	*plain = frame;
	if (!HOPPER_SEALED_SUITES) {
		return len;
	}
	hopper_node.has_decrypted |= decrypted;
	if (!HOPPER_KNOWS_FRAGMENTS ||
	    (verified && !hopper_is_partial(packet) && !hopper_is_ethernet(packet->flow.family))) {
		return len;
	}
	return hopper_mark_fragment(frame, len, decrypted) ? len : 0;
}

static u8 transit_stage(const struct hopper_flow *flow)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;

	if (flow && flow->family &&
	    (hopper_covers(keyring->settings, HOPPER_RECORD_EXEMPT, flow->family, flow->sender) ||
	     hopper_covers(keyring->settings, HOPPER_RECORD_EXEMPT, flow->family,
			   flow->receiver))) {
		return HOPPER_TAG;
	}
	return keyring->transit_stage;
}

/* Bridges keep 01:80:c2:00:00:0x to one link, but the first is for spanning trees, which must see a
 * loop. */
static bool is_link_local(const u8 *frame)
{
	return (hopper_get_be(64, frame) >> 16) - 0x0180c2000001 < 15;
}

size_t hopper_receive(u32 port, size_t len, const u8 **plain)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	const u8 *frame = *plain = hopper_node.frame;
	bool to_us = !memcmp(frame, hopper_node.mac, 6), tagged, duplicate = false;
	bool in_transit =
		HOPPER_HAS(FORWARDER) && keyring->forwards && !to_us && !is_link_local(frame);
	const struct hopper_flow *flow;
	struct hopper_packet packet;
	enum hopper_verdict verdict;
	struct hopper_link link;
	u8 stage;

	hopper_read_link(len, &link);
	if (!to_us && !link.to_group && !in_transit) {
		return 0;
	}
	verdict = hopper_parse(&hopper_node.head, &link, &packet);
	if (verdict == HOPPER_PASSED && packet.claims_broadcast &&
	    !hopper_is_broadcast(&keyring->broadcasts, &packet.flow)) {
		verdict = HOPPER_MALFORMED;
	}
	tagged = verdict == HOPPER_PASSED;
	if (verdict != HOPPER_UNTAGGED) {
		flow = &packet.flow;
	} else {
		verdict = admit(&link, port, &packet, in_transit && !link.to_group);
		flow = verdict == HOPPER_UNSOLICITED ? &packet.flow :
						       hopper_plain_flow(&link, &packet);
	}

	if (in_transit) {
		verdict = tagged ? check(&packet, true, &duplicate) : verdict;
		if (!hopper_settle(verdict, hopper_is_drop(verdict) ? transit_stage(flow) : 0, flow,
				   port)) {
			return 0;
		}
		hopper_learn_port(frame + 6, port);
		hopper_switch(frame, len, port);
		if (!link.to_group) {
			return 0;
		}
	}
	verdict = tagged ? check(&packet, false, &duplicate) : verdict;
	stage = hopper_is_always_dropped(flow, verdict) ? HOPPER_ENFORCE : keyring->stage;
	/* Other stations' groups pass through all the time. */
	if ((in_transit && verdict == HOPPER_NO_KEY) ||
	    !hopper_settle(verdict, stage, duplicate ? NULL : flow, port)) {
		return 0;
	}
	hopper_learn_port(frame + 6, port);
	return deliver(&link, tagged ? &packet : NULL, verdict == HOPPER_PASSED, plain);
}
