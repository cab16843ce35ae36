/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The table of replay windows, and how a device that sleeps keeps their heads in its settings. */
#ifndef HOPPER_HEADS_H
#define HOPPER_HEADS_H

#include "board.h"
#include "window.h"

struct hopper_inbound {
	struct hopper_window windows[CONFIG_HOPPER_INSTANCES];
	u16 instances[CONFIG_HOPPER_INSTANCES];
	u8 service[6]; /* the flow, up to its port */
	u8 instance_count; /* 0 where the place is free */
	u8 replays; /* in a row */
	u32 receiver; /* folded */
};

struct hopper_sender {
	struct hopper_inbound flows[CONFIG_HOPPER_FLOWS_PER_SENDER];
	u8 address[16];
	u32 epoch;
	u8 family; /* 0 where the place is free */
	u8 free_bits;
#ifdef CONFIG_HOPPER_FOLLOW
	bool is_unstored;
	u16 quiet_from[CONFIG_HOPPER_FLOWS_PER_SENDER]; /* a minute of uptime */
#endif
};

/* `place` is the sender's in the table, which has a setting for each. */

/* A head of this flow has moved. Stores the sender's, if the budget allows it. */
void hopper_heads_moved(struct hopper_sender *sender, u32 place, u32 flow);
/* None of its heads is stored yet. */
void hopper_heads_owe(struct hopper_sender *sender);
/* Stores what has had to wait. Returns whether nothing is left. */
bool hopper_heads_store(struct hopper_sender *sender, u32 place, bool in_any_case);
/* Into a free place. It stays free if nothing sound is stored. */
void hopper_heads_read(struct hopper_sender *sender, u32 place);
void hopper_heads_remove(u32 place);

#endif
