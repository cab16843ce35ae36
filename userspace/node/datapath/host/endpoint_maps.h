/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The endpoint object's maps and programs. Nothing is pinned: each attached program holds all the maps, so they
 * belong to the network namespace. A process keeps what it has found, since hopperd could not look it up again.
 */
#ifndef HOPPER_NODE_ENDPOINT_MAPS_H
#define HOPPER_NODE_ENDPOINT_MAPS_H

#include "endpoint.h"

enum endpoint_map {
	MAP_STATE,
	MAP_ENTRIES,
	MAP_INBOUND,
	MAP_WINDOWS,
	MAP_SENT,
	MAP_REQUESTS,
	MAP_CUT,
	MAP_COUNTERS,
	MAP_SAMPLES,
	MAP_HOLES,
	MAP_PREFIXES,
	MAP_UNMANAGED,
	MAP_CROWD,
	MAP_METER,
	MAP_SLOTS,
	ENDPOINT_MAPS
};

enum endpoint_program {
	HOOK_ENTER,
	HOOK_GUARD,
	HOOK_CHECK,
	HOOK_DIVERT,
	HOOK_SHIELD,
	HOOK_CONCEAL,
	HOOK_CARRY,
	HOOK_TAG,
	ENDPOINT_PROGRAMS,
	NO_PROGRAM = ENDPOINT_PROGRAMS
};

enum kinship {
	KINSHIP_UNKNOWN, /* and errno says why */
	KINSHIP_NONE,
	KINSHIP_OTHER, /* a program of an endpoint, but of another kind or on other maps */
	KINSHIP_SAME,
};

extern struct endpoint {
	struct hopper_endpoint *state; /* mapped; null if there is none of this version */
	int maps[ENDPOINT_MAPS]; /* 0 where there is none */
	int programs[ENDPOINT_PROGRAMS]; /* 0 unless this process has loaded the object */
	u32 ids[ENDPOINT_PROGRAMS];
	bool is_new; /* its programs have yet to replace those that are attached */
	bool tuned;
} endpoint;

/* Looks for the maps of an endpoint that is attached. Finding none is no error. */
void endpoint_find(void);
/* Loads the object, unless this process has, on those of the maps that fit it. */
int endpoint_load_object(void);
void endpoint_forget(void);
/* If another process has attached programs on maps of its own since. */
void endpoint_forget_if_replaced(void);
/* How an attached program stands to ours of this kind. Another process may have loaded it on our maps. */
enum kinship endpoint_kinship(u32 id, enum endpoint_program kind);

static inline struct hopper_config *endpoint_config(void)
{
	return endpoint.state && endpoint.state->current ? &endpoint.state->configs[endpoint.state->current - 1] : NULL;
}

#endif
