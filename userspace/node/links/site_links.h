/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The bundle's site links: their devices, their key frames, and what is wrong with them. */
#ifndef HOPPER_SITE_LINKS_H
#define HOPPER_SITE_LINKS_H

#include "bundle.h"
#include "base/failure.h"

struct site_links {
	int socket; /* for key frames; -1 where the kernel has no packet sockets */
	struct site_link *first;
	char problem[FAILURE_SIZE]; /* with the first link that has one, or empty */
};

/* Needs CAP_NET_RAW. */
void site_links_open(struct site_links *links);
/* Takes a bundle's links and their keys. site_links_sync() must follow. */
void site_links_configure(struct site_links *links, const struct hopper_bundle *bundle);
/* Builds, adopts and removes devices, and renews `problem`. */
void site_links_sync(struct site_links *links);
void site_links_receive(struct site_links *links);
/* Does what is due, and returns when more is. */
u64 site_links_tick(struct site_links *links, u64 now);

#endif
