/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "alarms.h"

/* The last place is for the bad tags of other flows, so that every one is told of. */
enum { NAMED = HOPPER_BATCH_DROPS - 1, MOST_ALIKE = 4 };

static struct hopper_batch waiting;
static u32 other_bad_tags;

void hopper_alarms_add(const struct hopper_flow *flow, u8 verdict, u32 port)
{
	struct hopper_reported_drop drop = { .flow = *flow, .count = 1, .verdict = verdict };
	struct hopper_reported_drop *place = NULL;
	bool alarming = verdict == HOPPER_BAD_TAG || verdict == HOPPER_REPLAY;
	u32 alike = 0;

	if (port != HOPPER_NO_PORT) {
		memcpy(drop.interface, "port0", 5);
		drop.interface[4] += port;
	}
	for (struct hopper_reported_drop *one = waiting.drops; one < waiting.drops + waiting.count;
	     one++) {
		if (one->verdict == verdict && one->interface[4] == drop.interface[4] &&
		    !memcmp(&one->flow, flow, sizeof(*flow))) {
			one->count++;
			return;
		}
		alike += one->verdict == verdict;
		if (alarming && one->verdict != HOPPER_BAD_TAG && one->verdict != HOPPER_REPLAY) {
			place = one;
		}
	}
	if (alike < MOST_ALIKE && waiting.count < NAMED) {
		waiting.drops[waiting.count++] = drop;
	} else if (alike < MOST_ALIKE && place) {
		*place = drop;
	} else {
		other_bad_tags += verdict == HOPPER_BAD_TAG;
	}
}

void hopper_alarms_take(void *batch)
{
	if (other_bad_tags) {
		waiting.drops[waiting.count++] =
			(struct hopper_reported_drop){ .count = other_bad_tags,
						       .verdict = HOPPER_BAD_TAG };
	}
	memcpy(batch, &waiting, sizeof(waiting));
	waiting.count = other_bad_tags = 0;
}
