/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The numbers that were still missing when they left a replay window's ring. A queue may be holding their packets
 * back while others of the flow overtake. Each window has pages of its own, which it takes as it needs them and then
 * fills in turn. Forgetting a hole can lose a packet, and never admits one twice.
 */
#ifndef HOPPER_HOLES_H
#define HOPPER_HOLES_H

#include "window.h"

enum {
	HOPPER_HOLE_PAGES = 16,
	HOPPER_PAGE_HOLES = 80, /* so that a page takes 2 KiB */
	/* TCP's longest life of a segment. Without a limit, an attacker could keep a packet back for a whole epoch. */
	HOPPER_HOLE_SECONDS = 120,
};

/* All zeros is an empty page. */
struct hopper_holes {
	u64 count;
	struct {
		struct hopper_hole hole;
		u64 until;
	} all[HOPPER_PAGE_HOLES];
};

/* False if the page is full, unless its `turn` has just come. `now` is in seconds, from any start. */
HOPPER_INLINE bool hopper_holes_add(struct hopper_holes *page, const struct hopper_hole *hole, u64 now, bool turn)
{
	u64 at = page->count;

	/* A flow that seldom loses a packet stays on one page. */
	if (turn || (at >= HOPPER_PAGE_HOLES && page->all[HOPPER_PAGE_HOLES - 1].until <= now))
		at = 0;
	if (at >= HOPPER_PAGE_HOLES)
		return false;
	page->all[at].hole = *hole;
	page->all[at].until = now + HOPPER_HOLE_SECONDS;
	page->count = at + 1;
	return true;
}

/* True once for each number that the page has as missing. Holes past `count` are of its last turn, and still true. */
HOPPER_INLINE bool hopper_holes_fill(struct hopper_holes *page, u64 sequence, u64 now)
{
	u64 bit = 1ull << sequence % 64;

	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_PAGE_HOLES; i++) {
		struct hopper_hole *hole = &page->all[i].hole;

		if (hole->word == sequence / 64 && hole->missing & bit && page->all[i].until > now) {
			hole->missing &= ~bit;
			return true;
		}
	}
	return false;
}

#endif
