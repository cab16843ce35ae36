/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Listening for frames that have HOPPER's numbers and are not HOPPER's. */
#ifndef HOPPER_WATCH_H
#define HOPPER_WATCH_H

#include "bundle.h"

struct strangers {
	u32 count;
	u32 ifindex; /* of the first, as is the sender */
	struct hopper_address sender;
};

struct watch {
	bool is_done;
	int error; /* why it could not listen, or 0 */
	struct strangers by_protocol, by_ethertype;
};

/* Takes `seconds` the first time, even if it cannot listen, and no time after that. */
void watch_wire(struct watch *watch, u32 seconds);

#endif
