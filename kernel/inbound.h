/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_INBOUND_H
#define HOPPER_INBOUND_H

#include <linux/rhashtable-types.h>

#include "bundle.h"
#include "drops.h"
#include "holes.h"
#include "tag.h"

struct hopper_instance {
	struct hopper_window window;
	u16 number;
	u8 page; /* the one that is being filled */
	struct hopper_holes *pages[HOPPER_HOLE_PAGES]; /* taken in order */
};

/* A flow of which a packet has verified. Only the policy's keys can make one, which bounds how many there are. */
struct hopper_inbound_flow {
	struct hopper_flow flow;
	struct rhash_head by_flow;
	struct list_head list;
	spinlock_t lock; /* the instances and their windows */
	u32 replays; /* in a row, up to HOPPER_REPLAY_RUN */
	u32 instance_count;
	struct hopper_instance *instances[CONFIG_HOPPER_INSTANCES];
	u32 mask; /* of the share from which the keys were derived */
	u8 keys[];
};

/* What a host has received in one epoch. Nothing leaves before the whole table does. */
struct hopper_inbound {
	struct rhashtable by_flow;
	struct list_head flows; /* RCU, oldest first */
	spinlock_t lock; /* additions */
};

struct hopper_inbound *hopper_inbound_create(void);
void hopper_inbound_destroy(struct hopper_inbound *inbound);
struct hopper_inbound_flow *hopper_inbound_find(struct hopper_inbound *inbound, const struct hopper_flow *flow);
/* Null when memory is short. */
struct hopper_inbound_flow *hopper_inbound_add(struct hopper_inbound *inbound, const struct hopper_flow *flow,
					       const u8 *keys, const struct hopper_share *share);
enum hopper_verdict hopper_inbound_accept(struct hopper_inbound_flow *flow, u16 instance, u64 sequence);
bool hopper_inbound_restore(struct hopper_inbound_flow *flow, u16 instance, u64 head);

#endif
