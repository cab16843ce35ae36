/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A flow's replay windows, and the pages of their holes. work->inbound_key names the window. */
#ifndef HOPPER_ENDPOINT_WINDOWS_H
#define HOPPER_ENDPOINT_WINDOWS_H

#include "maps.h"

HOPPER_INLINE u64 seconds_now(void)
{
	return bpf_ktime_get_coarse_ns() / HOPPER_SECOND;
}

HOPPER_INLINE struct hopper_locked_holes *find_page(struct work *work, u32 page)
{
	work->page_key = work->inbound_key;
	work->page_key.instance |= page << 16;
	return look_up(hopper_holes, page_key);
}

/* Whether work->hole has found a place on that page. A window takes its pages in order. */
HOPPER_OUTLINE int add_hole(struct work *work, u32 page, u32 turn)
{
	if (!work)
		return false;
	struct hopper_locked_holes *found = find_page(work, page);
	u64 now = seconds_now();
	bool added;

	if (!found && turn) {
		(void)insert(hopper_holes, page_key, zeros);
		found = look_up(hopper_holes, page_key);
	}
	if (!found)
		return false;
	bpf_spin_lock(&found->lock);
	added = hopper_holes_add(&found->page, &work->hole, now, turn);
	bpf_spin_unlock(&found->lock);
	return added;
}

/* Returns the page that is being filled from now on. Where no new page can be had, the first has its turn. */
HOPPER_OUTLINE int keep_hole(struct work *work, u32 page)
{
	u32 next = (page + 1) % HOPPER_HOLE_PAGES;

	if (!work || !work->hole.missing || add_hole(work, page, false))
		return page;
	if (find_page(work, page) && add_hole(work, next, true))
		return next;
	add_hole(work, 0, true);
	return 0;
}

/* Returns 1 if the packet has filled a hole, 0 if not, and -1 if there is no such page. */
HOPPER_OUTLINE int fill_on_page(struct work *work, u32 page)
{
	HOPPER_NONNULL(work);
	struct hopper_locked_holes *found = find_page(work, page);
	u64 now = seconds_now();
	bool filled;

	HOPPER_NONNULL(found);
	bpf_spin_lock(&found->lock);
	filled = hopper_holes_fill(&found->page, work->packet.sequence, now);
	bpf_spin_unlock(&found->lock);
	return filled;
}

HOPPER_OUTLINE int fill_hole(struct work *work)
{
	int filled = 0;

	HOPPER_KEEP_LOOP
	for (u32 page = 0; page < HOPPER_HOLE_PAGES && !filled; page++)
		filled = fill_on_page(work, page);
	return filled == 1;
}

/* Records the packet's number, and returns whether it is new. */
HOPPER_INLINE bool is_fresh(struct work *work, struct hopper_locked_window *window)
{
	enum hopper_arrival arrival;

	HOPPER_KEEP_LOOP
	for (int step = 0; step < HOPPER_WINDOW_WORDS; step++) {
		bpf_spin_lock(&window->lock);
		arrival = hopper_window_offer(&window->window, work->packet.sequence, &work->hole);
		bpf_spin_unlock(&window->lock);
		if (arrival != HOPPER_AHEAD)
			break;
		window->page = keep_hole(work, window->page);
	}
	return arrival == HOPPER_FRESH || (arrival == HOPPER_BEHIND && fill_hole(work));
}

#endif
