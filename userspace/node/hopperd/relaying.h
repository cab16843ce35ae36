/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperd on a relay: it answers the ends' dials, and tells the kernel where each end is. */
#ifndef HOPPER_RELAYING_H
#define HOPPER_RELAYING_H

#include <stdio.h>

#include "base/failure.h"
#include "datapath/relay_program.h"
#include "links/registry.h"

/* All zeros on a node that is no relay. */
struct relaying {
	struct registry *registry;
	struct relay kernel;
	int socket;
	u8 family;
	u8 port[2];
	const char *state;
	struct hopper_summary owner;
	char problem[FAILURE_SIZE];
};

/* Starts to relay if the bundle is a relay's. It needs the privileges that hopperd has at its start. */
int relaying_start(struct relaying *relaying, const char *state, const struct hopper_bundle *bundle);
/* Follows the bundle in force, puts back what is missing, and renews `problem`. */
void relaying_sync(struct relaying *relaying, struct hopper_records settings);
/* Stores the ends' generations, unless the relay has been unloaded. It waits for the lock of the state folder. */
int relaying_save(struct relaying *relaying);
void relaying_receive(struct relaying *relaying);
void relaying_write_metrics(const struct relaying *relaying, FILE *page);

/* What to wait on, or -1. */
static inline int relaying_socket(const struct relaying *relaying)
{
	return relaying->registry ? relaying->socket : -1;
}

#endif
