/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* When the device talks to the controller. follow.c calls these, with the mutex held. */
#ifndef HOPPER_SLEEP_H
#define HOPPER_SLEEP_H

#include "channel/client.h"

/* The client has just started, and the device does not know for how long it was away. */
void hopper_sleep_reset(void);
/* Wakes or rests the client, and answers hopper_sync(). Returns when to be called again. */
u64 hopper_sleep_turn(struct hopper_client *client, u64 now);
/* Answers hopper_sync() with an error. */
void hopper_sleep_fail(int error);
/* Fills in all but the outline. */
void hopper_sleep_report(struct hopper_waking *waking);

/* follow.c. Has its thread take a turn soon. */
void hopper_follow_nudge(void);

#endif
