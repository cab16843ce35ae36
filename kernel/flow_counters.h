/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_FLOW_COUNTERS_H
#define HOPPER_FLOW_COUNTERS_H

#include <linux/rhashtable-types.h>

#include "meter.h"

struct hopper_flow_counter {
	struct hopper_flow name;
	struct rhash_head by_name;
	struct list_head list;
	atomic64_t packets;
	atomic64_t bytes;
};

/* The counters of one mark. Nothing leaves before the whole table does. */
struct hopper_flow_counters {
	struct rhashtable by_name;
	struct list_head all; /* RCU, oldest first */
	spinlock_t lock; /* additions */
	u64 mark;
	u64 began;
	atomic64_t missed;
};

struct hopper_flow_counters *hopper_counters_create(void);
void hopper_counters_destroy(struct hopper_flow_counters *counters);
/* Under RCU. */
void hopper_counters_add(struct hopper_flow_counters *counters, const struct hopper_packet *packet, enum hopper_way way,
			 struct hopper_amount amount);

#endif
