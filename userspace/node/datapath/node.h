/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The keys in force in this network namespace, whether it is a host, a forwarder or both. */
#ifndef HOPPER_NODE_H
#define HOPPER_NODE_H

#include "base/state.h"
#include "datapath/forwarder/forwarder.h"
#include "datapath/host/host.h"

struct node {
	struct host host;
	struct xdp xdp;
	bool forwards;
	struct hopper_summary forwarder;
};

enum load_mode {
	LOAD_BY_HAND, /* with no keys in force, a bundle may be for another node than the last one was */
	LOAD_UNATTENDED,
	LOAD_FORCED,
};

struct load {
	const char *name; /* of the bundle, for messages */
	enum load_mode mode;
	bool may_be_older;
	bool has_joined; /* so there is no file to delete */
	const struct hopper_identity *enrols; /* null, but for an enrolment */
};

/* `next` is the bundle about to be loaded, or null. Close the node whether this succeeds or not. */
int node_open(struct node *node, const struct hopper_summary *next);
void node_close(struct node *node);
/* Null without keys. */
const struct hopper_summary *node_summary(const struct node *node);
/* What this program and the code that is in the kernel can all read. */
struct hopper_abilities node_abilities(const struct node *node);
/* The host's and the verifier's together, by verdict. */
int node_counters(const struct node *node, u64 *totals, u64 *would_drop);

/* Puts a bundle in force if it may follow what is, and what was last stored. The caller stores it. */
int node_load(const struct store *store, const struct held *held, const struct load *load);
int node_unload(struct node *node, const struct store *store);

#endif
