/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reply state: the five-tuples that this node has sent without REPLY. */
#ifndef HOPPER_REQUESTS_H
#define HOPPER_REQUESTS_H

#include "replies.h"

void hopper_note_request(const struct hopper_packet *sent,
			 const struct hopper_broadcasts *broadcasts);
bool hopper_was_requested(const struct hopper_packet *reply);

#endif
