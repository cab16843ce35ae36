/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Keeping the device's own stack from giving away what the core has decrypted for it. */
#ifndef HOPPER_SECRETS_H
#define HOPPER_SECRETS_H

#include "node.h"

/*
 * If the node's frame is an ICMP error that quotes a payload, or the first fragment of one, makes
 * it a whole error that does not. Returns the frame's new length, or 0 if it is no such thing.
 */
size_t hopper_cut_error(const struct hopper_link *link, const struct hopper_packet *packet);

/* Whether the node's frame is ICMP over IPv4, other than an echo or its reply. */
static inline bool hopper_may_quote(const struct hopper_packet *packet)
{
	enum { ECHO_REPLY = 0, ECHO = 8 };
	u8 type = hopper_node.frame[packet->header_at];

	return hopper_is_icmp(&packet->flow) &&
	       (packet->in_pieces || (type != ECHO_REPLY && type != ECHO));
}

/*
 * The stack joins fragments by their identification, so this sets its top bit in those that were
 * decrypted and clears it in all others. Returns false for a frame that the stack must not get.
 */
bool hopper_mark_fragment(u8 *frame, size_t len, bool decrypted);

#endif
