// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "report.h"

enum record { STATE = 1, EPOCH, COUNTERS, PROBLEM, NOTE, BATCH, DROP, WOULD_DROP, ABILITIES, ROOM, WAKING, TALLY };
enum flag { ON_TRIAL = 1, BYPASSED = 2, BY_BPF = 4, OPEN = 8, TAKES_POLLS = 16 };

enum {
	ABILITIES_LEN = 9 + sizeof(HOPPER_RELEASE) - 1,
	ROOM_LEN = 17,
	WAKING_LEN = 14,
	TALLY_ENTRY_LEN = 9,
	LET_THROUGH = 128,
};

/* Moves `*end` past a new record, and returns the place for its contents. */
static u8 *add_record(u8 **end, enum record type, size_t len)
{
	u8 *contents = *end + 4;

	hopper_put_be(16, *end, type);
	hopper_put_be(16, *end + 2, len);
	*end = contents + len;
	return contents;
}

static void add_bytes(u8 **end, enum record type, const void *bytes, size_t len)
{
	if (len)
		memcpy(add_record(end, type, len), bytes, len);
}

static void add_epochs(u8 **end, const struct hopper_epoch_summary *epochs, u32 count, bool control)
{
	for (u32 i = 0; i < count; i++) {
		u8 *record = add_record(end, EPOCH, 6);

		hopper_put_be(32, record, epochs[i].number);
		record[4] = control;
		record[5] = epochs[i].sends;
	}
}

static void add_counters(u8 **end, enum record type, const u64 *counters)
{
	u8 *record = add_record(end, type, 8 * HOPPER_VERDICT_COUNT);

	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		hopper_put_be(64, record + 8 * verdict, counters[verdict]);
}

/* Only the counters that are not 0, since a sleeper pays for each byte. */
static void add_tally(u8 **end, const struct hopper_report *report)
{
	u8 *start = *end, *entry = start + 4;

	for (int kind = 0; kind <= LET_THROUGH; kind += LET_THROUGH) {
		const u64 *counters = kind ? report->would_drop : report->counters;

		for (int verdict = 0; counters && verdict < HOPPER_VERDICT_COUNT; verdict++) {
			if (!counters[verdict])
				continue;
			entry[0] = kind + verdict;
			hopper_put_be(64, entry + 1, counters[verdict]);
			entry += TALLY_ENTRY_LEN;
		}
	}
	add_record(end, TALLY, entry - start - 4);
}

static void add_state(u8 **end, const struct hopper_report *report, bool takes_polls)
{
	const struct hopper_summary *summary = report->summary;
	u8 *record = add_record(end, STATE, 9);

	hopper_put_be(64, record, summary ? summary->serial : 0);
	record[8] = (report->on_trial ? ON_TRIAL : 0) | (report->bypassed ? BYPASSED : 0) |
		    (report->by_bpf ? BY_BPF : 0) | (report->is_open ? OPEN : 0) | (takes_polls ? TAKES_POLLS : 0);
	if (summary) {
		add_epochs(end, summary->epochs, summary->epoch_count, false);
		add_epochs(end, summary->control, summary->control_count, true);
	}
	if (report->waking.sleeps)
		return add_tally(end, report);
	if (report->counters)
		add_counters(end, COUNTERS, report->counters);
	if (report->would_drop)
		add_counters(end, WOULD_DROP, report->would_drop);
}

static void add_abilities(u8 **end, const struct hopper_abilities *abilities)
{
	u8 *record = add_record(end, ABILITIES, ABILITIES_LEN);

	record[0] = abilities->suites;
	hopper_put_be(64, record + 1, abilities->records);
	memcpy(record + 9, HOPPER_RELEASE, ABILITIES_LEN - 9);
}

static void add_room(u8 **end, const struct hopper_room *room)
{
	u8 *record = add_record(end, ROOM, ROOM_LEN);

	hopper_put_be(32, record, room->storage);
	hopper_put_be(32, record + 4, room->memory);
	hopper_put_be(32, record + 8, room->entries);
	hopper_put_be(16, record + 12, room->senders);
	hopper_put_be(16, record + 14, room->flows_per_sender);
	record[16] = room->macs;
}

static void add_waking(u8 **end, const struct hopper_waking *waking)
{
	u8 *record = add_record(end, WAKING, WAKING_LEN);

	hopper_put_be(32, record, waking->sleeps);
	hopper_put_be(16, record + 4, waking->awake_seconds);
	hopper_put_be(64, record + 6, waking->outline);
}

static void add_problem(u8 **end, const char *text, size_t room)
{
	size_t len = hopper_lesser(strlen(text), hopper_lesser(room - 4, HOPPER_MAX_PROBLEM));

	/* Cut between characters, not inside one. */
	while (len && (text[len] & 0xc0) == 0x80)
		len--;
	add_bytes(end, PROBLEM, text, len);
}

static void add_batch(u8 **end, const struct hopper_drop_batch *batch)
{
	u8 *record = add_record(end, BATCH, 4);

	hopper_put_be(32, record, batch->number);
	for (const struct hopper_reported_drop *drop = batch->drops; drop < batch->drops + batch->count; drop++) {
		size_t name_len = strlen(drop->interface);

		record = add_record(end, DROP, sizeof(drop->flow) + 5 + name_len);
		memcpy(record, &drop->flow, sizeof(drop->flow));
		record += sizeof(drop->flow);
		record[0] = drop->verdict;
		hopper_put_be(32, record + 1, drop->count);
		memcpy(record + 5, drop->interface, name_len);
	}
}

/* The note or a batch, each at its longest, and all the rest at its longest leave room for part of a problem. */
_Static_assert(HOPPER_RECORDS_AT + 13 + 4 * 10 + 4 + 2 * TALLY_ENTRY_LEN * HOPPER_VERDICT_COUNT + 4 + ABILITIES_LEN +
				       4 + ROOM_LEN + 4 + WAKING_LEN + 8 + HOPPER_BATCH_DROPS * 64 + 4 +
				       HOPPER_MAX_PROBLEM / 3 <=
			       HOPPER_MAX_MESSAGE &&
		       4 + HOPPER_MAX_NOTE <= 8 + HOPPER_BATCH_DROPS * 64,
	       "a report must fit in one message");

size_t hopper_report_write(u8 *message, const struct hopper_report *report, const struct hopper_drop_batch *batch,
			   bool takes_polls)
{
	u8 *end = message + HOPPER_RECORDS_AT;

	add_state(&end, report, takes_polls);
	add_abilities(&end, &report->abilities);
	add_room(&end, &report->room);
	if (report->waking.asks || report->waking.sleeps)
		add_waking(&end, &report->waking);
	if (!batch)
		add_bytes(&end, NOTE, report->note, hopper_lesser(report->note_len, HOPPER_MAX_NOTE));
	else if (batch->count)
		add_batch(&end, batch);
	if (report->problem)
		add_problem(&end, report->problem, message + HOPPER_MAX_MESSAGE - end);
	return end - message;
}
