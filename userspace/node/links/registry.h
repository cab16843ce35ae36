/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A relay's side of dialling: it decides where each end is. It does no input or output. */
#ifndef HOPPER_REGISTRY_H
#define HOPPER_REGISTRY_H

#include "links/relay_frame.h"

/* The UDP payload of a dial or an answer. */
struct relay_datagram {
	struct relay_wrapping wrapping;
	struct relay_frame frame;
};

/* As it is stored. */
struct registry_floor {
	u8 number[4]; /* relay_end_number() */
	u8 generation[4]; /* the latest with which that end has proved its place */
};

struct registry {
	u8 secret[HOPPER_LINK_KEY_LEN];
	u32 count;
	struct registry_floor floors[RELAY_MAX_ENDS];
	u8 challenges[RELAY_MAX_ENDS][HOPPER_LINK_KEY_LEN]; /* each makes one end's cookies, until one comes back */
	bool floors_have_changed;

	/* The places are kept in the kernel. */
	bool (*find)(struct registry *registry, u32 number, struct relay_place *place);
	int (*put)(struct registry *registry, u32 number, const struct relay_place *place);
};

/* Forgets every cookie, and takes these floors. */
void registry_start(struct registry *registry, const u8 *secret, const struct registry_floor *floors, size_t count);
/*
 * Turns a dial into its answer, which is due if it returns RELAY_FORWARDED or RELAY_OLD_KEY. The first is the only
 * verdict that is no drop.
 */
enum relay_verdict registry_answer(struct registry *registry, struct relay_datagram *datagram, size_t len,
				   const struct relay_place *from);

#endif
