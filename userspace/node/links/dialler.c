// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "links/dialler.h"

/* Milliseconds. */
enum {
	KEEP_ALIVE = 2000,
	RETRY = 250,
	/* How long the address that we have gets to answer, before we believe that we have another. */
	HOLD = 1000,
	/* After this, retries are no quicker than keeping alive, since a mobile network charges for each. */
	HURRY = 10000,
	/* Losses of our place that are closer than this count together. */
	RIVALRY = 10000,
};

/* A relay that loses power takes our place only once. */
enum { LOSSES_TO_A_RIVAL = 3 };

/* A domain that gains a controller starts its control epochs at 1, and they must still count as later. */
#define OF_CONTROL_EPOCH 0x80000000u

void dialler_take_key(struct dialler *dialler, const struct hopper_bundle *bundle, const struct hopper_site_link *link)
{
	const struct hopper_summary *summary = &bundle->summary;
	bool control = summary->control_count;
	u32 count = control ? summary->control_count : summary->epoch_count;
	struct relay_ticket *ticket = &dialler->dial.ticket;
	struct hopper_records records = {};
	const u8 *record;

	sodium_memzero(dialler->key, sizeof(dialler->key));
	dialler->has_key = false;
	dialler->next_send = 0;
	/* The newest epoch, since its first use shuts out a machine that we have replaced. */
	if (count)
		records = (control ? bundle->control_records : bundle->records)[count - 1];
	while ((record = hopper_records_next(&records, HOPPER_RECORD_RELAY_KEY))) {
		if (memcmp(record, link->identifier, sizeof(link->identifier)))
			continue;
		memcpy(dialler->key, record + sizeof(link->identifier), sizeof(dialler->key));
		memcpy(ticket->identifier, link->identifier, sizeof(ticket->identifier));
		hopper_put_be(32, ticket->generation,
			      control ? summary->control[count - 1].number | OF_CONTROL_EPOCH :
					summary->epochs[count - 1].number);
		ticket->end = link->end;
		dialler->has_key = true;
	}
}

void dialler_start(struct dialler *dialler, u64 now)
{
	dialler->dial = (struct relay_frame){
		.mark = RELAY_MARK, .version = RELAY_VERSION, .kind = RELAY_DIAL, .ticket = dialler->dial.ticket
	};
	dialler->seen = (struct relay_sighting){};
	dialler->flags = 0;
	dialler->is_waiting = false;
	dialler->answered_at = dialler->next_send = now;
}

bool dialler_receive(struct dialler *dialler, const struct relay_frame *answer, u64 now)
{
	struct relay_frame *dial = &dialler->dial;
	bool is_placed = answer->flags & RELAY_IS_PLACED;
	bool has_moved = memcmp(&answer->seen, &dialler->seen, sizeof(answer->seen));

	if (!dialler->has_key || !dialler->is_waiting || memcmp(answer->nonce, dial->nonce, sizeof(dial->nonce)) ||
	    !relay_frame_is_authentic(answer, RELAY_ANSWER, dialler->key))
		return false;
	/* This may answer a copy of our dial, which someone has raced to the relay from an address of their own. */
	if (has_moved && !is_placed && now < dialler->asked_at + HOLD)
		return false;
	if (dialler->flags & RELAY_IS_PLACED && !has_moved &&
	    !(answer->flags & (RELAY_IS_PLACED | RELAY_IS_OUTDATED))) {
		dialler->losses = now < dialler->lost_at + RIVALRY ? dialler->losses + 1 : 1;
		dialler->lost_at = now;
	}
	memcpy(dial->cookie, answer->cookie, sizeof(dial->cookie));
	dialler->seen = answer->seen;
	dialler->flags = answer->flags;
	dialler->is_waiting = false;
	dialler->answered_at = now;
	dialler->next_send = is_placed || answer->flags & RELAY_IS_OUTDATED ? now + KEEP_ALIVE : now;
	return true;
}

bool dialler_has_rival(const struct dialler *dialler, u64 now)
{
	return dialler->losses >= LOSSES_TO_A_RIVAL && now < dialler->lost_at + RIVALRY;
}

bool dialler_tick(struct dialler *dialler, u64 now, struct relay_frame *frame)
{
	if (now < dialler->next_send)
		return false;
	if (!dialler->is_waiting) {
		randombytes_buf(dialler->dial.nonce, sizeof(dialler->dial.nonce));
		dialler->is_waiting = true;
		dialler->asked_at = now;
	}
	dialler->next_send = now + (now < dialler->asked_at + HURRY ? RETRY : KEEP_ALIVE);
	*frame = dialler->dial;
	relay_frame_mac(frame->mac, frame, dialler->key);
	return dialler->has_key;
}
