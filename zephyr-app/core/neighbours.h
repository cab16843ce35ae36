/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Answers the stack's own ARP requests and neighbour solicitations, in a domain that admits
 * neither. */
#ifndef HOPPER_NEIGHBOURS_H
#define HOPPER_NEIGHBOURS_H

#include "packet.h"

/* True if the node's frame asks for an address that the bundle has. It is then overwritten. */
bool hopper_answer_neighbour(const struct hopper_link *link);

#endif
