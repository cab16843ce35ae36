/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The controller's poll for a node's counters, and the answer to it, as docs/channel.md gives them. */
#ifndef HOPPER_COUNTS_H
#define HOPPER_COUNTS_H

#include "client.h"
#include "meter.h"

enum { HOPPER_POLL_LEN = 33, HOPPER_COUNTS_AT = 34 };
enum { HOPPER_WAS_LAX = 1, HOPPER_WAS_OPEN = 2 };

/* Times are in milliseconds after the mark began. */
struct hopper_poll {
	u32 number;
	u64 mark;
	u64 since; /* of the last reading that the controller has whole */
	u64 reading; /* that it is fetching, or 0 */
	u32 place; /* in that */
};

struct hopper_read_counter {
	struct hopper_counter counter;
	u64 changed; /* the reading in which it last had */
};

/* All of a node's counters at one time. */
struct hopper_reading {
	struct hopper_meter meter;
	u64 time;
	struct hopper_read_counter *counters;
	u32 count;
};

HOPPER_INLINE struct hopper_poll hopper_read_poll(const u8 *message)
{
	return (struct hopper_poll){ hopper_get_be(32, message + 1), hopper_get_be(64, message + 5),
				     hopper_get_be(64, message + 13), hopper_get_be(64, message + 21),
				     hopper_get_be(32, message + 29) };
}

HOPPER_INLINE bool hopper_poll_continues(const struct hopper_poll *poll, const struct hopper_reading *reading)
{
	return poll->place && poll->mark == reading->meter.mark && poll->reading == reading->time;
}

HOPPER_INLINE u8 *hopper_write_counter(u8 *at, const struct hopper_counter *counter)
{
	u32 start_len = offsetof(struct hopper_flow, receiver), len = hopper_address_len(counter->name.family);

	memcpy(at, &counter->name, start_len);
	memcpy(at + start_len, counter->name.receiver, len);
	memcpy(at + start_len + len, counter->name.sender, len);
	at += start_len + 2 * len;
	hopper_put_be(64, at, counter->amount.packets);
	hopper_put_be(64, at + 8, counter->amount.bytes);
	return at + 16;
}

/* Writes the counters from `place` on that have changed after `since`, as many as fit. Returns the length. */
HOPPER_INLINE size_t hopper_write_counts(u8 *message, u32 number, const struct hopper_reading *reading, u64 since,
					 u32 place, u8 flags)
{
	u8 *end = message + HOPPER_COUNTS_AT;

	for (; place < reading->count; place++) {
		if (reading->counters[place].changed <= since)
			continue;
		if (end + sizeof(struct hopper_counter) > message + HOPPER_MAX_MESSAGE)
			break;
		end = hopper_write_counter(end, &reading->counters[place].counter);
	}
	message[0] = HOPPER_COUNTS;
	hopper_put_be(32, message + 1, number);
	hopper_put_be(64, message + 5, reading->meter.mark);
	hopper_put_be(64, message + 13, reading->time);
	hopper_put_be(64, message + 21, reading->meter.missed);
	hopper_put_be(32, message + 29, place < reading->count ? place : 0);
	message[33] = flags;
	return end - message;
}

#endif
