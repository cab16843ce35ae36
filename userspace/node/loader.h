/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What hopperctl and hopperd do to a node, whether it is a host, a forwarder or both. */
#ifndef HOPPER_LOADER_H
#define HOPPER_LOADER_H

#include "forwarder.h"
#include "host.h"

/* What is in force in this network namespace. */
struct node {
	struct module module;
	struct xdp xdp;
	bool forwards;
	struct hopper_summary forwarder;
};

/* `next` is the bundle about to be loaded, or null. Close the node whether this succeeds or not. */
int node_open(struct node *node, const struct hopper_summary *next);
void node_close(struct node *node);

enum loader_mode {
	LOAD_BY_HAND, /* with no keys in force, a bundle may be for another node than the last one was */
	LOAD_UNATTENDED,
	LOAD_FORCED,
};

/* A null `path` stands for the last bundle that was loaded. */
int loader_load(const char *state, const char *path, enum loader_mode mode);
int loader_unload(const char *state);
/* Stores a host's replay heads. Returns 1 if a load is due: its lease is half used, or the module has lost its keys. */
int loader_save(const char *state);

#endif
