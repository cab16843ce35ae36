/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The endpoint's programs in an interface's hooks. Each must run before any other, which could end a frame's way. */
#ifndef HOPPER_HOOKS_H
#define HOPPER_HOOKS_H

#include "base/tc.h"
#include "datapath/host/endpoint_maps.h"

enum hook_state {
	HOOK_IN_PLACE,
	HOOK_STALE, /* one of ours is first, but of another kind or on other maps, or there is a second one */
	HOOK_BEHIND,
	HOOK_ABSENT,
};

/* Why the program cannot be put first, on a kernel without tcx. */
enum obstacle { NO_OBSTACLE, PRIORITY_TAKEN, INGRESS_QDISC };

struct hook {
	u32 ifindex;
	enum direction direction;
	enum endpoint_program kind;
	enum hook_state state;
	enum obstacle obstacle;
	struct tc_list list;
	bool is_ours[TC_LIST_LEN];
};

/* Reads how it stands with the program of this kind. These set errno and say nothing. */
int hook_read(struct hook *hook, u32 ifindex, enum direction direction, enum endpoint_program kind);
/* Puts this process's program first, and removes any obstacle. One of ours that is first goes at the same instant. */
int hook_mend(const struct hook *hook);
/* Removes every program of ours. */
void hook_clear(u32 ifindex, enum direction direction);

#endif
