/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A receiver's checks, and turning a tagged packet back into the one that was sent. */
#ifndef HOPPER_ENDPOINT_RECEIVE_H
#define HOPPER_ENDPOINT_RECEIVE_H

#include "metering.h"
#include "requests.h"
#include "seal.h"
#include "windows.h"

/* A replay on a flow that also brings fresh packets, which is counted but is no alarm. */
enum { MERE_DUPLICATE = HOPPER_VERDICT_COUNT };

/*
 * Pieces go on as IP fragments, for a stack that joins them by their identification. Its top bit, which lies in its
 * first byte, is set in the decrypted ones and cleared in all others, so that nobody can give those a header of their
 * own.
 */
enum { SECRET_PIECE = 0x80 };

HOPPER_INLINE u8 marked_as(bool secret, u8 first)
{
	return (first & ~SECRET_PIECE) | secret * SECRET_PIECE;
}

/* The part of an entry that a global function may be given. */
struct share {
	u8 indices[HOPPER_MAX_MACS];
	struct hopper_keys keys;
};

HOPPER_OUTLINE int derive_keys(struct work *work, const struct share *share, u32 count)
{
	HOPPER_NONNULL(work && share);
	hopper_derive_flow(work->params.suite, share->keys.bytes,
			   at_most(count + hopper_seal_keys(&work->params), HOPPER_MAX_MACS), &work->packet.keyed,
			   &work->derivation, work->keys.bytes);
	return 0;
}

HOPPER_OUTLINE int tag_is_right(struct work *work, const struct hopper_keys *keys, const struct share *share, u32 count)
{
	if (!work || !share)
		return false;
	hopper_copy16(work->seal.result, hopper_tag_of(&work->head, &work->packet));
	return !compute_macs(work, keys, count) &&
	       hopper_tag_matches(hopper_tag_of(&work->head, &work->packet), &work->params, share->indices, count,
				  work->macs.bytes);
}

/* It decrypts only what has verified. */
HOPPER_OUTLINE int open_seal(struct work *work, const struct hopper_config *config, const struct hopper_keys *keys,
			     u32 count)
{
	if (!work)
		return HOPPER_BAD_SEAL;
	int verdict = HOPPER_PASSED;

	if (begin_seal(work, config, keys, count) || compute_seal(work) ||
	    !hopper_seal_matches(hopper_tag_of(&work->head, &work->packet), work->seal.result))
		verdict = HOPPER_BAD_SEAL;
	else if (hopper_is_encrypted(&work->packet.flow))
		verdict = crypt_bulk(work) ? HOPPER_NO_ROOM :
					     hopper_check_decrypted(&work->packet, work->message + PAYLOAD_AT);
	end_seal(work);
	return verdict;
}

/* Each flow has its own room for instances, so no sender can use up another's. */
HOPPER_INLINE int check_sequence(struct work *work, struct hopper_inbound *inbound)
{
	struct hopper_locked_window *window;
	bool fresh;

	work->inbound_key.instance = work->packet.instance;
	window = look_up(hopper_windows, inbound_key);
	if (!window && inbound->instances < CONFIG_HOPPER_INSTANCES) {
		if (insert(hopper_windows, inbound_key, zeros))
			__sync_fetch_and_add(&inbound->instances, 1);
		window = look_up(hopper_windows, inbound_key);
	}
	if (!window)
		return HOPPER_NO_ROOM;
	fresh = is_fresh(work, window);
	if (!fresh || inbound->replays)
		inbound->replays = hopper_replay_run(inbound->replays, !fresh);
	return fresh ? HOPPER_PASSED : hopper_is_mere_duplicate(inbound->replays) ? MERE_DUPLICATE : HOPPER_REPLAY;
}

/* Moves the keys just derived into the flow's entry, unless `generation` is 0. */
HOPPER_OUTLINE int keep_keys(struct work *work, u32 generation)
{
	HOPPER_NONNULL(work);
	struct hopper_inbound *inbound = NULL;

	if (generation) {
		(void)insert(hopper_inbound, inbound_key, zeros);
		inbound = look_up(hopper_inbound, inbound_key);
	}
	if (inbound) {
		inbound->keys = work->keys;
		__sync_lock_test_and_set(&inbound->generation, generation);
	}
	memset(&work->keys, 0, sizeof(work->keys));
	return 0;
}

/* Nothing is stored for a flow before one of its packets has verified. */
HOPPER_OUTLINE int check_flow(struct work *work, const struct hopper_config *config, const struct share *share,
			      u32 count, u32 epoch)
{
	if (!work || !config)
		return HOPPER_NO_KEY;
	struct hopper_inbound *inbound;
	const struct hopper_keys *keys;
	int verdict = HOPPER_PASSED;
	bool known;

	work->inbound_key = (struct hopper_inbound_key){ work->packet.keyed, config->epochs[epoch & 1].number, 0 };
	inbound = look_up(hopper_inbound, inbound_key);
	known = inbound && inbound->generation == config->generation;
	if (!known)
		derive_keys(work, share, count);
	keys = known ? &inbound->keys : &work->keys;
	if (!tag_is_right(work, keys, share, count))
		verdict = HOPPER_BAD_TAG;
	else if (hopper_is_sealed(work->params.suite))
		verdict = open_seal(work, config, keys, count);
	if (verdict == HOPPER_PASSED && config->has_revoked &&
	    find_flow(work, config, HOPPER_ENTRY_REVOKED, epoch, &work->packet.keyed))
		verdict = HOPPER_REVOKED;
	if (!known)
		keep_keys(work, verdict == HOPPER_PASSED ? config->generation : 0);
	if (verdict != HOPPER_PASSED)
		return verdict;
	inbound = inbound ?: look_up(hopper_inbound, inbound_key);
	return inbound ? check_sequence(work, inbound) : HOPPER_NO_ROOM;
}

/* For a parsed packet of a data epoch, with its message loaded. */
HOPPER_OUTLINE int check_packet(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return HOPPER_UNKNOWN_EPOCH;
	struct hopper_packet *packet = &work->packet;
	u32 epoch = hopper_epoch_id(config->epochs[0].number, false) != packet->epoch;
	const struct hopper_entry *share;
	int verdict;

	epoch = at_most(epoch, 1);
	work->params = config->epochs[epoch].params;
	if (!work->params.macs || hopper_epoch_id(config->epochs[epoch].number, false) != packet->epoch)
		return HOPPER_UNKNOWN_EPOCH;
	if (!hopper_read_tag(packet, hopper_tag_of(&work->head, packet), &work->params, &config->summary.broadcasts))
		return HOPPER_MALFORMED;
	work->key.flow =
		(struct hopper_flow){ .family = packet->flow.family, .receiver_free = packet->flow.receiver_free };
	hopper_copy16(work->key.flow.receiver, packet->keyed.receiver);
	share = find_entry(work, config, HOPPER_ENTRY_SHARE, epoch);
	verdict = hopper_check_fields(packet, share);
	if (verdict != HOPPER_PASSED || !share)
		return verdict;
	if (hopper_lacks_type(packet))
		return HOPPER_WRONG_PORT;
	verdict = check_flow(work, config, (const void *)share->indices, share->count, epoch);
	if (verdict == HOPPER_PASSED && hopper_needs_request(packet) && !was_requested(packet))
		return HOPPER_UNSOLICITED;
	if (verdict == HOPPER_PASSED)
		meter_tagged(packet);
	return verdict;
}

HOPPER_OUTLINE int screen_control(struct work *work, const struct hopper_summary *summary)
{
	if (!work || !summary)
		return HOPPER_UNKNOWN_EPOCH;
	return hopper_screen_control(summary, &work->head, &work->packet, true);
}

HOPPER_INLINE int load_message(struct __sk_buff *skb, struct work *work)
{
	work->at = PAYLOAD_AT - HOPPER_HEADER_LEN;
	work->len = work->packet.payload_len;
	hopper_copy16(work->message + PAYLOAD_AT - HOPPER_HEADER_LEN,
		      work->head.bytes + (work->packet.header_at & 0x3f));
	return load_payload(skb, work, hopper_payload_at(&work->packet), work->len);
}

/* See SECRET_PIECE. */
HOPPER_OUTLINE int mark_piece(struct work *work)
{
	HOPPER_NONNULL(work);
	struct hopper_packet *packet = &work->packet;
	u8 *fragment = work->message + PAYLOAD_AT, *first = fragment + (packet->flow.family == HOPPER_IPV4 ? 6 : 4);

	*first = marked_as(hopper_is_encrypted(&packet->flow), *first);
	packet->fragment_id = hopper_get_be(32, fragment + 4);
	return 0;
}

/* A piece goes on as an IP fragment. */
TAKES_CONTEXT int strip(struct __sk_buff *skb, struct work *work, const struct hopper_config *config, u32 link_mtu)
{
	HOPPER_NONNULL(work && config);
	const struct hopper_packet *packet = &work->packet;
	u32 skipped;

	if (hopper_lacks_type(packet))
		return -1;
	clamp_mss(work, config, link_mtu);
	skipped = hopper_restore_headers(work->head.bytes + 2 + ((work->link.at - 2) & 0x1f), packet);
	return rebuild(skb, work, packet->header_at, PAYLOAD_AT + skipped, packet->payload_len - skipped);
}

#endif
