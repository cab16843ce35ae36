/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What must be remembered from one of the stack's own fragments to the next. */
#ifndef HOPPER_DATAGRAMS_H
#define HOPPER_DATAGRAMS_H

#include "node.h"

/*
 * Notes a first fragment's ports, or gives them to a later one. False if they are unknown. The
 * functions below are about the datagram of the last fragment for which it was true.
 */
bool hopper_recall_ports(struct hopper_packet *packet);
/* Leaves its other fragments with unknown ports. */
void hopper_forget_datagram(void);

/*
 * A full IPv4 fragment is a few bytes too long for one piece. This keeps such a tail for the next
 * fragment, which saves it a tag of its own. False if it must leave now.
 */
bool hopper_keep_tail(u32 offset, const u8 *tail, u32 len);
/* Writes the tail that ends at this offset before `payload`, and returns its length. */
u32 hopper_take_tail(u32 offset, u8 *payload);

#endif
