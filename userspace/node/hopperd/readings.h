/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Answers to the controller's polls for the flows' counters. Nothing is stored: the kernel has them all. */
#ifndef HOPPER_READINGS_H
#define HOPPER_READINGS_H

#include "channel/counts.h"

/* All zeros to begin with. Times are in milliseconds after boot. */
struct readings {
	struct hopper_reading last; /* sorted by name */
	u64 lax_at; /* when untagged packets were last admitted whatever their flow */
	u64 open_at;
};

/* Notes what keeps packets from being counted now. */
void readings_watch(struct readings *readings, const struct hopper_summary *summary, struct hopper_records settings,
		    bool is_open);
/* Writes the answer, and returns its length, or 0 if the counters cannot be read. */
size_t readings_answer(struct readings *readings, const struct hopper_poll *poll, u8 *message);

#endif
