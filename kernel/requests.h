/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_REQUESTS_H
#define HOPPER_REQUESTS_H

#include <linux/rhashtable-types.h>
#include <linux/workqueue.h>

#include "crowd.h"

/* The five-tuples that this host has sent without REPLY. */
struct hopper_requests {
	struct rhashtable blocks;
	spinlock_t lock; /* changes to the table and its blocks */
	struct delayed_work ageing;
	struct hopper_crowd *crowd; /* once a bundle has needed it */
	u32 ticks;
};

int hopper_requests_init(struct hopper_requests *requests);
void hopper_requests_destroy(struct hopper_requests *requests);
void hopper_requests_note(struct hopper_requests *requests, const struct hopper_packet *sent,
			  const struct hopper_broadcasts *broadcasts);
/* For a request that crowd.h is for. hopper_requests_prepare_crowd() must have succeeded. */
void hopper_requests_note_crowd(struct hopper_requests *requests, const struct hopper_packet *sent,
				const struct hopper_broadcasts *broadcasts);
int hopper_requests_prepare_crowd(struct hopper_requests *requests);
bool hopper_requests_expect(struct hopper_requests *requests, const struct hopper_packet *reply);

#endif
