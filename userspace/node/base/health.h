/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What hopperd tells hopperctl doctor of itself, on an abstract socket, which belongs to the network namespace. */
#ifndef HOPPER_HEALTH_H
#define HOPPER_HEALTH_H

#include "platform.h"
#include "base/failure.h"

/* New fields go at the end. */
struct health {
	bool follows; /* a controller */
	bool answered;
	u32 silence; /* the controller's, in seconds */
	char problem[FAILURE_SIZE];
};

enum health_result { HEALTH_HEARD, HEALTH_ABSENT, HEALTH_STUCK };

/* Returns a descriptor to wait on, or -1 after a warning. */
int health_listen(void);
/* Never waits, and reads nothing from the caller. */
void health_answer(int listener, const struct health *health);
enum health_result health_ask(struct health *health);

#endif
