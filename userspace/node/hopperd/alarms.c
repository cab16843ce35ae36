// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/address.h"
#include "base/faults.h"
#include "base/reasons.h"
#include "datapath/bypass.h"
#include "hopperd/alarms.h"

/* Alarms leave OTHERS_ROOM places to the rest, so that a flood cannot hide a request for keys. */
enum { BATCH_INTERVAL = 5000, OTHERS_ROOM = 3 };

/* The graver first. */
static const u8 alarming[ALARM_KINDS] = { HOPPER_BAD_SEAL, HOPPER_BAD_TAG };

static bool is_alarm(const struct hopper_drop *drop)
{
	return drop->verdict == HOPPER_BAD_SEAL || drop->verdict == HOPPER_BAD_TAG;
}

static int rank(const struct hopper_drop *drop)
{
	static const u8 ranks[HOPPER_VERDICT_COUNT] = { [HOPPER_BAD_SEAL] = 5,
							[HOPPER_BAD_TAG] = 4,
							[HOPPER_WRONG_PORT] = 3,
							[HOPPER_REPLAY] = 2,
							[HOPPER_NO_FLOW] = 1 };

	/* After the alarms, which must come first. */
	if (drop->verdict == HOPPER_REPAIRED)
		return 2 * ranks[HOPPER_WRONG_PORT] + 1;
	/* What was let through comes just after its kind. */
	return 2 * ranks[drop->verdict & ~HOPPER_WOULD_DROP] + !(drop->verdict & HOPPER_WOULD_DROP);
}

static int gravest_first(const void *a, const void *b)
{
	const struct hopper_drop *left = a, *right = b;

	return rank(right) - rank(left) ?: (right->count > left->count) - (right->count < left->count);
}

static void backlog_add(struct backlog *backlog, const struct hopper_drop *drop)
{
	struct hopper_drop *least = backlog->drops;
	u32 alike = 0;

	for (struct hopper_drop *held = backlog->drops; held < backlog->drops + backlog->count; held++) {
		if (hopper_drop_is(held, &drop->flow, drop->verdict, drop->ifindex)) {
			held->count += drop->count;
			return;
		}
		alike += held->verdict == drop->verdict;
		if (gravest_first(held, least) > 0)
			least = held;
	}
	if (alike >= BACKLOG_LEN / 2)
		return;
	if (backlog->count < BACKLOG_LEN)
		backlog->drops[backlog->count++] = *drop;
	else if (gravest_first(drop, least) < 0)
		*least = *drop;
}

static void take_sample(void *into, const struct hopper_drop *drop)
{
	struct alarms *alarms = into;

	backlog_add(&alarms->for_controller, drop);
	if (is_alarm(drop))
		backlog_add(&alarms->for_syslog, drop);
}

void alarms_add(struct alarms *alarms, const struct hopper_flow *flow, enum hopper_verdict verdict, u32 ifindex)
{
	alarms->own[verdict]++;
	take_sample(alarms, &(struct hopper_drop){ *flow, ifindex, verdict, 1 });
}

void alarms_add_repair(struct alarms *alarms, u32 ifindex)
{
	alarms->repairs++;
	backlog_add(&alarms->for_controller,
		    &(struct hopper_drop){ .ifindex = ifindex, .verdict = HOPPER_REPAIRED, .count = 1 });
}

static void take_totals(struct alarms *alarms, u64 *totals)
{
	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		totals[verdict] += alarms->own[verdict];
	for (int kind = 0; alarms->started && kind < ALARM_KINDS; kind++) {
		u64 now = totals[alarming[kind]], before = alarms->counters[alarming[kind]];

		/* The module's counters start again when its keys are unloaded. */
		alarms->for_controller.raised[kind] += now - MIN(now, before);
		alarms->for_syslog.raised[kind] += now - MIN(now, before);
	}
	memcpy(alarms->counters, totals, sizeof(alarms->counters));
}

void alarms_collect(struct alarms *alarms)
{
	u64 totals[HOPPER_VERDICT_COUNT];
	struct node node;
	u32 bypass;

	if (!node_open(&node, NULL) &&
	    !samples_read(&alarms->samples, &node, alarms->started ? take_sample : NULL, alarms) &&
	    !node_counters(&node, totals, alarms->would_drop) && !bypass_left(&node, &bypass)) {
		struct hopper_abilities abilities = node_abilities(&node);
		bool by_bpf = node.host.backend == &bpf_backend;

		alarms->mode_changed |= alarms->started && (memcmp(&abilities, &alarms->abilities, sizeof(abilities)) ||
							    alarms->bypassed != !!bypass || alarms->by_bpf != by_bpf);
		alarms->bypassed = bypass;
		alarms->by_bpf = by_bpf;
		alarms->abilities = abilities;
		take_totals(alarms, totals);
		alarms->started = true;
	}
	node_close(&node);
}

static struct hopper_reported_drop as_reported(const struct hopper_drop *drop)
{
	struct hopper_reported_drop reported = { drop->flow, MIN(drop->count, UINT32_MAX), drop->verdict, "" };

	if (drop->ifindex)
		if_indextoname(drop->ifindex, reported.interface);
	return reported;
}

/* Takes a batch if one is due. Every alarm is in it; other drops that find no room wait for the next. */
static u32 take_batch(struct backlog *backlog, u64 now, struct hopper_reported_drop *batch)
{
	struct hopper_drop *drop = backlog->drops, *end = drop + backlog->count;
	u32 count = 0, others = 0, kept;

	if (now < backlog->quiet_until)
		return 0;
	qsort(backlog->drops, backlog->count, sizeof(*drop), gravest_first);
	for (u32 i = 0; i < backlog->count; i++)
		others += !is_alarm(&drop[i]);
	/* Each kind of alarm keeps a place for the flows that are not listed. */
	kept = MIN(others, (u32)OTHERS_ROOM) + !!backlog->raised[0] + !!backlog->raised[1];
	for (int kind = 0; kind < ALARM_KINDS; kind++) {
		u64 left = backlog->raised[kind];

		for (; drop < end && drop->verdict == alarming[kind]; drop++) {
			/* A sample can come after its packet was told of without a flow. */
			drop->count = MIN(drop->count, left);
			if (!drop->count || count + kept >= HOPPER_BATCH_DROPS)
				continue;
			left -= drop->count;
			batch[count++] = as_reported(drop);
		}
		if (left)
			batch[count++] = as_reported(&(struct hopper_drop){ .verdict = alarming[kind], .count = left });
		kept -= !!backlog->raised[kind];
		backlog->raised[kind] = 0;
	}
	while (drop < end && count < HOPPER_BATCH_DROPS)
		batch[count++] = as_reported(drop++);
	backlog->count = end - drop;
	memmove(backlog->drops, drop, backlog->count * sizeof(*drop));
	if (count)
		backlog->quiet_until = now + BATCH_INTERVAL;
	return count;
}

static void log_alarm(const struct hopper_reported_drop *drop)
{
	const struct hopper_flow *flow = &drop->flow;
	char line[256];

	if (flow->family)
		snprintf(line, sizeof(line), "%s: %u on %s, claiming %s to %s, protocol %u, port %u",
			 verdict_names[drop->verdict], drop->count, drop->interface,
			 address_text(flow->family, flow->sender), address_text(flow->family, flow->receiver),
			 flow->protocol, hopper_get_be(16, flow->port));
	else
		snprintf(line, sizeof(line), "%s: %u of other flows", verdict_names[drop->verdict], drop->count);
	alarm_log(line);
}

void alarms_tell(struct alarms *alarms, struct hopper_client *client, u64 now)
{
	struct hopper_reported_drop batch[HOPPER_BATCH_DROPS];
	u32 count = take_batch(&alarms->for_syslog, now, batch);

	for (u32 i = 0; i < count; i++)
		log_alarm(&batch[i]);
	if (client && alarms->mode_changed)
		hopper_client_changed(client);
	alarms->mode_changed = false;
	if (client && hopper_client_takes_drops(client))
		hopper_client_add_drops(client, batch, take_batch(&alarms->for_controller, now, batch));
}
