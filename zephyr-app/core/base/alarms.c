/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "alarms.h"

/* The last places are for the forgeries of other flows, so that every one is told of. */
static const u8 forgeries[] = { HOPPER_BAD_TAG, HOPPER_BAD_SEAL };

enum { KINDS = HOPPER_SEALED_SUITES ? 2 : 1, NAMED = HOPPER_BATCH_DROPS - KINDS, MOST_ALIKE = 4 };

static struct hopper_batch waiting;
static u32 unnamed[KINDS];

static bool is_alarming(u8 verdict)
{
	return verdict == HOPPER_BAD_TAG || verdict == HOPPER_BAD_SEAL || verdict == HOPPER_REPLAY;
}

void hopper_alarms_add(const struct hopper_flow *flow, u8 verdict, u32 port)
{
	struct hopper_reported_drop drop = { .flow = *flow, .count = 1, .verdict = verdict };
	struct hopper_reported_drop *place = NULL;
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
		if (is_alarming(verdict) && !is_alarming(one->verdict)) {
			place = one;
		}
	}
	if (alike < MOST_ALIKE && waiting.count < NAMED) {
		waiting.drops[waiting.count++] = drop;
	} else if (alike < MOST_ALIKE && place) {
		*place = drop;
	} else {
		for (int i = 0; i < KINDS; i++) {
			unnamed[i] += verdict == forgeries[i];
		}
	}
}

void hopper_alarms_take(void *batch)
{
	for (int i = 0; i < KINDS; i++) {
		if (unnamed[i]) {
			waiting.drops[waiting.count++] =
				(struct hopper_reported_drop){ .count = unnamed[i],
							       .verdict = forgeries[i] };
		}
		unnamed[i] = 0;
	}
	memcpy(batch, &waiting, sizeof(waiting));
	waiting.count = 0;
}
