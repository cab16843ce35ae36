/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What hopperd tells hopperctl doctor of itself, on an abstract socket, which belongs to the network namespace. */
#ifndef HOPPER_PULSE_H
#define HOPPER_PULSE_H

#include "failure.h"
#include "platform.h"

/* New fields go at the end. */
struct pulse {
	bool follows; /* a controller */
	bool answered;
	u32 silence; /* the controller's, in seconds */
	char problem[FAILURE_SIZE];
};

enum pulse_result { PULSE_HEARD, PULSE_ABSENT, PULSE_STUCK };

/* Returns a descriptor to wait on, or -1 after a warning. */
int pulse_listen(void);
/* Never waits, and reads nothing from the caller. */
void pulse_answer(int listener, const struct pulse *pulse);
enum pulse_result pulse_ask(struct pulse *pulse);

#endif
