/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Samples of what was dropped, until the controller has been told. */
#ifndef HOPPER_ALARMS_H
#define HOPPER_ALARMS_H

#include "channel/report.h"

/* As a port: what this node itself has failed to send. */
enum { HOPPER_NO_PORT = 0xff };

struct hopper_batch {
	struct hopper_reported_drop drops[HOPPER_BATCH_DROPS];
	u32 count;
};

void hopper_alarms_add(const struct hopper_flow *flow, u8 verdict, u32 port);
/* Moves the samples to a struct hopper_batch. */
void hopper_alarms_take(void *batch);

#endif
