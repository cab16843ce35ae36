/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which flow carries a frame from the device's own stack. */
#ifndef HOPPER_CHOICE_H
#define HOPPER_CHOICE_H

#include "node.h"

struct hopper_choice {
	const struct hopper_epoch *epoch; /* null where no flow carries it */
	const u8 *keys;
	u64 *sequence;
	bool readable; /* its ports are known */
	bool secret; /* it leaves encrypted or not at all */
};

/* Reads the `len` bytes in the node's frame, and names the chosen flow in `packet`. */
void hopper_choose(size_t len, struct hopper_link *link, struct hopper_packet *packet,
		   struct hopper_choice *choice);

#endif
