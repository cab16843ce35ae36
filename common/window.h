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

/* The numbers from 64 * `word` on that have not come, as bits. */
struct hopper_hole {
	u64 word;
	u64 missing;
};

enum hopper_arrival {
	HOPPER_FRESH, /* and now recorded */
	HOPPER_SEEN,
	HOPPER_BEHIND, /* its word has left the ring */
	HOPPER_AHEAD, /* the ring has moved by a word, which may have left a hole; offer the number again */
};

HOPPER_INLINE enum hopper_arrival hopper_window_offer(struct hopper_window *window, u64 sequence,
						      struct hopper_hole *left)
{
	u64 word = sequence / 64, bit = 1ull << sequence % 64, newest = window->head / 64;
	u64 *seen = &window->seen[word % HOPPER_WINDOW_WORDS];

	if (word == newest && sequence > window->head) {
		window->head = sequence;
		*seen |= bit;
		return HOPPER_FRESH;
	}
	if (sequence <= window->head) {
		if (newest - word >= HOPPER_WINDOW_WORDS)
			return HOPPER_BEHIND;
		if (*seen & bit)
			return HOPPER_SEEN;
		*seen |= bit;
		return HOPPER_FRESH;
	}
	if (sequence - window->head >= HOPPER_WINDOW_LEN) {
		/* What a jump skips is no hole: it may have come before a power cut, or through another delegate. */
		memset(window->seen, 0, sizeof(window->seen));
		window->seen[(word + 1) % HOPPER_WINDOW_WORDS] = bit | (bit - 1);
	} else {
		u64 next = newest + 1, *oldest = &window->seen[next % HOPPER_WINDOW_WORDS];

		left->word = next - HOPPER_WINDOW_WORDS;
		left->missing = next >= HOPPER_WINDOW_WORDS ? ~*oldest : 0;
		*oldest = 0;
		window->head = next * 64;
		if (left->missing || word != next)
			return HOPPER_AHEAD;
	}
	window->head = sequence;
	*seen |= bit;
	return HOPPER_FRESH;
}

/* For a node that keeps no holes. Records the number and returns true, unless it was seen or is too old. */
HOPPER_INLINE bool hopper_window_accept(struct hopper_window *window, u64 sequence)
{
	enum hopper_arrival arrival;
	struct hopper_hole left;

	if (sequence < window->head && window->head - sequence >= HOPPER_WINDOW_LEN)
		return false;
	do
		arrival = hopper_window_offer(window, sequence, &left);
	while (arrival == HOPPER_AHEAD);
	return arrival == HOPPER_FRESH;
}

/* Starts from a stored head: everything up to it counts as seen. */
HOPPER_INLINE void hopper_window_restore(struct hopper_window *window, u64 head)
{
	memset(window->seen, 0xff, sizeof(window->seen));
	window->seen[head / 64 % HOPPER_WINDOW_WORDS] = ~0ull >> (63 - head % 64);
	window->head = head;
}

#endif
