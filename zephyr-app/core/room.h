/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What this build has room for on this board, as it tells the controller. */
#ifndef HOPPER_ROOM_H
#define HOPPER_ROOM_H

#include "channel/report.h"
#include "loader.h"

/* `storage` is the longest setting that the board can write, or 0 if that is not known. */
static inline struct hopper_room hopper_firmware_room(size_t storage)
{
	return (struct hopper_room){
		.storage = storage,
		.memory = HOPPER_BUNDLE_ROOM,
		.senders = CONFIG_HOPPER_SENDERS,
		.flows_per_sender = CONFIG_HOPPER_FLOWS_PER_SENDER,
		.macs = CONFIG_HOPPER_MACS,
	};
}

#endif
