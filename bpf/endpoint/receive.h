/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A receiver's checks, and turning a tagged packet back into the one that was sent. */
#ifndef HOPPER_ENDPOINT_RECEIVE_H
#define HOPPER_ENDPOINT_RECEIVE_H

#include "message.h"
#include "requests.h"

/* A replay on a flow that also brings fresh packets, which is counted but is no alarm. */
enum { MERE_DUPLICATE = HOPPER_VERDICT_COUNT };

/* The part of an entry that a global function may be given. */
struct share {
	u8 indices[HOPPER_MAX_MACS];
	struct hopper_keys keys;
};

HOPPER_OUTLINE int derive_keys(struct work *work, const struct share *share, u32 count)
{
	HOPPER_NONNULL(work && share);
	hopper_derive_flow(work->params.suite, share->keys.bytes, at_most(count, HOPPER_MAX_MACS), &work->packet.flow,
			   &work->derivation, work->keys.bytes);
	return 0;
}

HOPPER_OUTLINE int tag_is_right(struct work *work, const struct hopper_keys *keys, const struct share *share, u32 count)
{
	if (!work || !share || compute_macs(work, keys, count))
		return false;
	return hopper_tag_matches(hopper_tag_of(&work->head, &work->packet), work->params.mac_len, share->indices,
				  count, work->macs.bytes);
}

/* Each flow has its own room for instances, so no sender can use up another's. */
HOPPER_INLINE int check_sequence(struct work *work, struct hopper_inbound *inbound)
{
	u64 sequence = work->packet.sequence;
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
	bpf_spin_lock(&window->lock);
	fresh = hopper_window_accept(&window->window, sequence);
	bpf_spin_unlock(&window->lock);
	if (fresh && inbound->replays)
		inbound->replays = 0;
	if (fresh)
		return HOPPER_PASSED;
	inbound->replays += inbound->replays < HOPPER_REPLAY_RUN;
	return inbound->replays < HOPPER_REPLAY_RUN ? MERE_DUPLICATE : HOPPER_REPLAY;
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
	int verdict = HOPPER_PASSED;
	bool known;

	work->inbound_key = (struct hopper_inbound_key){ work->packet.flow, config->epochs[epoch & 1].number, 0 };
	inbound = look_up(hopper_inbound, inbound_key);
	known = inbound && inbound->generation == config->generation;
	if (!known)
		derive_keys(work, share, count);
	if (!tag_is_right(work, known ? &inbound->keys : &work->keys, share, count))
		verdict = HOPPER_BAD_TAG;
	else if (config->has_revoked && find_flow(work, config, HOPPER_ENTRY_REVOKED, epoch))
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
	const struct hopper_packet *packet = &work->packet;
	u32 epoch = hopper_epoch_id(config->epochs[0].number, false) != packet->epoch;
	const struct hopper_entry *share;
	int verdict;

	epoch = at_most(epoch, 1);
	work->params = config->epochs[epoch].params;
	if (!work->params.macs || hopper_epoch_id(config->epochs[epoch].number, false) != packet->epoch)
		return HOPPER_UNKNOWN_EPOCH;
	share = find_address(work, config, HOPPER_ENTRY_SHARE, epoch, packet->flow.family, packet->flow.receiver);
	verdict = hopper_check_fields(&work->head, packet, &work->params, share);
	if (verdict != HOPPER_PASSED || !share)
		return verdict;
	if (hopper_lacks_type(packet))
		return HOPPER_WRONG_PORT;
	verdict = check_flow(work, config, (const void *)share->indices, share->count, epoch);
	if (verdict == HOPPER_PASSED && hopper_needs_request(packet) && !was_requested(packet))
		return HOPPER_UNSOLICITED;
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

/* A piece goes on as an IP fragment. */
HOPPER_OUTLINE int strip(struct __sk_buff *skb, struct work *work, const struct hopper_config *config, u32 link_mtu)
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
