// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>
#include <sys/param.h>

#include "base/state.h"
#include "datapath/host/host.h"
#include "hopperd/readings.h"

void readings_watch(struct readings *readings, const struct hopper_summary *summary, struct hopper_records settings,
		    bool is_open)
{
	bool is_lax = summary->stage != HOPPER_ENFORCE;
	const struct hopper_device *device;

	while (!is_lax && (device = (const void *)hopper_records_next(&settings, HOPPER_RECORD_DEVICE)))
		is_lax = device->stage != HOPPER_ENFORCE;
	if (is_lax)
		readings->lax_at = boot_time();
	if (is_open)
		readings->open_at = boot_time();
}

static int by_name(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct hopper_flow));
}

/* Sorts them, and adds up those of one name. Returns how many are left. */
static u32 join_parts(struct hopper_counter *counters, u32 count)
{
	u32 kept = 0;

	qsort(counters, count, sizeof(*counters), by_name);
	for (u32 i = 0; i < count; i++) {
		if (!kept || by_name(&counters[kept - 1], &counters[i])) {
			counters[kept++] = counters[i];
			continue;
		}
		counters[kept - 1].amount.packets += counters[i].amount.packets;
		counters[kept - 1].amount.bytes += counters[i].amount.bytes;
	}
	return kept;
}

/* A counter that `last` lacks has changed for all we know, so a hopperd that has just started sends them all. */
static int follow(struct hopper_reading *last, const struct hopper_meter *meter, const struct buffer *found)
{
	struct hopper_counter *counters = (void *)found->bytes;
	struct hopper_reading next = { *meter, boot_time() - meter->began, NULL,
				       join_parts(counters, found->len / sizeof(*counters)) };
	bool continues = meter->mark == last->meter.mark;

	next.time = MAX(next.time, continues ? last->time + 1 : 1);
	next.counters = calloc(next.count + 1, sizeof(*next.counters));
	if (!next.counters)
		return fail_errno("cannot keep the flows' counters");
	for (u32 i = 0; i < next.count; i++) {
		const struct hopper_read_counter *old =
			continues && last->count ?
				bsearch(&counters[i], last->counters, last->count, sizeof(*old), by_name) :
				NULL;

		next.counters[i] = old && !memcmp(&old->counter, &counters[i], sizeof(*counters)) ?
					   *old :
					   (struct hopper_read_counter){ counters[i], next.time };
	}
	free(last->counters);
	*last = next;
	return 0;
}

static int take_reading(struct hopper_reading *last)
{
	struct hopper_meter meter = {};
	struct buffer counters = {};
	struct host host;
	int result = host_open(&host, NULL) ?: buffer_reserve(&counters);

	if (!result && host.has_keys)
		result = host.backend->get_counters(&host, &meter, &counters);
	result = result ?: follow(last, &meter, &counters);
	buffer_wipe(&counters);
	host_close(&host);
	return result;
}

size_t readings_answer(struct readings *readings, const struct hopper_poll *poll, u8 *message)
{
	const struct hopper_reading *reading = &readings->last;
	bool continues = hopper_poll_continues(poll, reading);
	u64 since, from;

	if (!continues && take_reading(&readings->last))
		return 0;
	since = poll->mark == reading->meter.mark ? poll->since : 0;
	from = reading->meter.began + since;
	return hopper_write_counts(message, poll->number, reading, since, continues ? poll->place : 0,
				   (readings->lax_at >= from ? HOPPER_WAS_LAX : 0) |
					   (readings->open_at >= from ? HOPPER_WAS_OPEN : 0));
}
