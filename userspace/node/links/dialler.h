/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How an end of a link keeps its place at a relay, and its way through NAT open. */
#ifndef HOPPER_DIALLER_H
#define HOPPER_DIALLER_H

#include "links/relay_frame.h"

struct dialler {
	u8 key[HOPPER_LINK_KEY_LEN];
	struct relay_frame dial; /* the next one, without its MAC */
	struct relay_sighting seen; /* this and the flags are of the last answer that was taken */
	u8 flags;
	bool has_key;
	bool is_waiting; /* for an answer to this nonce */
	u64 asked_at; /* when this nonce first went out */
	u64 answered_at, next_send;
	u32 losses; /* of our place, in quick succession and with no change of address */
	u64 lost_at;
};

void dialler_take_key(struct dialler *dialler, const struct hopper_bundle *bundle, const struct hopper_site_link *link);
/* Forgets all but the key. */
void dialler_start(struct dialler *dialler, u64 now);
/* Returns whether it took the answer. */
bool dialler_receive(struct dialler *dialler, const struct relay_frame *answer, u64 now);
/* Whether another machine with our key keeps taking our place. */
bool dialler_has_rival(const struct dialler *dialler, u64 now);
/* Returns whether `frame` is to be sent now. */
bool dialler_tick(struct dialler *dialler, u64 now, struct relay_frame *frame);

#endif
