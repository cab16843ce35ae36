/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The replay window of one (epoch, flow, instance): a ring of bits behind the highest sequence number seen. */
#ifndef HOPPER_WINDOW_H
#define HOPPER_WINDOW_H

#include "platform.h"

#ifndef HOPPER_WINDOW_WORDS
#define HOPPER_WINDOW_WORDS 64
#endif

/* One word of the ring is always being refilled. */
#define HOPPER_WINDOW_LEN ((HOPPER_WINDOW_WORDS - 1) * 64)

/* All zeros is an empty window. */
struct hopper_window {
	u64 head;
	u64 seen[HOPPER_WINDOW_WORDS];
};

/* Records the number and returns true, unless it was seen or is too old. */
HOPPER_INLINE bool hopper_window_accept(struct hopper_window *window, u64 sequence)
{
	u64 word = sequence / 64, bit = 1ull << sequence % 64;
	u64 *seen = &window->seen[word % HOPPER_WINDOW_WORDS];

	if (sequence > window->head) {
		u64 fresh = word - window->head / 64;

		for (u64 i = 0; i < fresh && i < HOPPER_WINDOW_WORDS; i++)
			window->seen[(word - i) % HOPPER_WINDOW_WORDS] = 0;
		window->head = sequence;
	} else if (window->head - sequence >= HOPPER_WINDOW_LEN || *seen & bit) {
		return false;
	}
	*seen |= bit;
	return true;
}

/* Starts from a stored head: everything up to it counts as seen. */
HOPPER_INLINE void hopper_window_restore(struct hopper_window *window, u64 head)
{
	memset(window->seen, 0xff, sizeof(window->seen));
	window->seen[head / 64 % HOPPER_WINDOW_WORDS] = ~0ull >> (63 - head % 64);
	window->head = head;
}

#endif
