// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the tests need of the control code's structures, so that they need not copy their layout. */
#include <stdio.h>

#include "channel/client.h"
#include "channel/enrolment.h"
#include "channel/keep.h"
#include "channel/refill.h"

const size_t core_client_size = sizeof(struct hopper_client);

/* An empty `old` is none. */
const char *core_resolve(u8 *bytes, size_t *len, size_t room, const u8 *old, size_t old_len)
{
	struct hopper_bundle parsed;

	return hopper_bundle_resolve(bytes, len, room, hopper_bundle_parse(&parsed, old, old_len) ? NULL : &parsed);
}

u64 core_outline(const u8 *bytes, size_t len)
{
	struct hopper_bundle parsed;

	return hopper_bundle_parse(&parsed, bytes, len) ? 0 : hopper_outline_sum(&parsed);
}

const char *core_client_start(struct hopper_client *client, const struct hopper_client_ops *ops, const u8 *bytes,
			      size_t len, u8 *buffer, size_t room)
{
	struct hopper_enrolment enrolment;
	const char *error = hopper_enrolment_parse(&enrolment, bytes, len);

	if (!error)
		hopper_client_start(client, ops, NULL, &enrolment.identity, buffer, room);
	return error;
}

const u8 *core_identity_key(const struct hopper_identity *identity)
{
	return identity->key;
}

void core_lend_buffer(struct hopper_client *client, void (*reclaim)(void))
{
	client->reclaim_buffer = reclaim;
}

u32 core_told_time(const struct hopper_client *client)
{
	return client->told_time;
}

/* The longest report there can be. */
void core_fill_report(struct hopper_report *report, const char *problem)
{
	static const struct hopper_summary summary = {
		.serial = 7,
		.epoch_count = 2,
		.epochs = { { .number = 5, .sends = 1 }, { .number = 6 } },
		.control_count = 2,
		.control = { { .number = 1 }, { .number = 2, .sends = 1 } },
	};
	static const u64 counters[HOPPER_VERDICT_COUNT] = { 11, 12 };
	static const u8 note[HOPPER_MAX_NOTE] = "note";

	*report =
		(struct hopper_report){ &summary, counters, problem,	       note,  sizeof(note),	    true, true,
					true,	  counters, report->abilities, false, { 1, 2, 3, 4, 5, 6 }, { 0 } };
}

void core_add_drops(struct hopper_client *client, u32 packets)
{
	struct hopper_reported_drop drops[HOPPER_BATCH_DROPS] = { 0 };

	for (u8 i = 0; i < HOPPER_BATCH_DROPS; i++) {
		drops[i].count = packets;
		drops[i].verdict = HOPPER_BAD_TAG;
		snprintf(drops[i].interface, sizeof(drops[i].interface), "longest-name-%02d", i);
	}
	hopper_client_add_drops(client, drops, HOPPER_BATCH_DROPS);
}
