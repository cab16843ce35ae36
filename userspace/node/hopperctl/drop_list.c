// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "base/address.h"
#include "base/json.h"
#include "base/reasons.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/samples.h"
#include "hopperctl/drop_list.h"

/* A terminal on a serial line must keep up with a flood. Times are in milliseconds. */
enum { LOOK_INTERVAL = 250, BATCH_INTERVAL = 1000, BATCH_FLOWS = 20, FAILED_LOOKS = 4 };

struct drop_list {
	bool json;
	bool follows;
	bool has_keys;
	struct samples samples;
	struct hopper_drop *flows; /* those that wait to be printed */
	u32 count;
	/* By whether they were let through, and by verdict. */
	u64 counters[2][HOPPER_VERDICT_COUNT];
	u64 untold[2][HOPPER_VERDICT_COUNT];
	bool hinted[HOPPER_VERDICT_COUNT];
};

static bool was_let_through(const struct hopper_drop *drop)
{
	return drop->verdict & HOPPER_WOULD_DROP;
}

static u32 reason_of(const struct hopper_drop *drop)
{
	return drop->verdict & ~HOPPER_WOULD_DROP;
}

/* Each CPU has samples of its own. */
static void take_sample(void *into, const struct hopper_drop *drop)
{
	struct drop_list *list = into;

	for (struct hopper_drop *held = list->flows; held < list->flows + list->count; held++) {
		if (hopper_drop_is(held, &drop->flow, drop->verdict, drop->ifindex)) {
			held->count += drop->count;
			return;
		}
	}
	list->flows = grow(list->flows, list->count, sizeof(*drop));
	list->flows[list->count++] = *drop;
}

/* The node is opened anew each time, since keys and programs may be replaced while we watch. */
static int look(struct drop_list *list, bool only_catch_up)
{
	u64 now[2][HOPPER_VERDICT_COUNT];
	struct node node;
	int result;

	endpoint_forget();
	result = node_open(&node, NULL);
	result = result ?: samples_read(&list->samples, &node, only_catch_up ? NULL : take_sample, list);
	result = result ?: node_counters(&node, now[0], now[1]);
	list->has_keys = node_summary(&node);
	node_close(&node);
	for (int would_drop = 0; !result && would_drop < 2; would_drop++) {
		for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++) {
			u64 total = now[would_drop][verdict], before = list->counters[would_drop][verdict];

			/* A host's counters start again when its keys are unloaded. */
			if (!only_catch_up && hopper_is_drop(verdict))
				list->untold[would_drop][verdict] += total - (total < before ? 0 : before);
			list->counters[would_drop][verdict] = total;
		}
	}
	return result;
}

static void print_json(const struct hopper_drop *drop, const char *time, const char *interface, const char *hint)
{
	const struct hopper_flow *flow = &drop->flow;
	json_t *line = json_pack("{ss? so ss sI sb sn sn sn ss? so}", "time", time, "interface", json_text(interface),
				 "reason", verdict_names[reason_of(drop)], "count", (json_int_t)drop->count,
				 "let_through", was_let_through(drop), "source", "destination", "service", "legacy",
				 legacy_text(flow, reason_of(drop)), "hint", json_text(hint));

	if (flow->family) {
		json_object_set_new(line, "source", json_string(address_text(flow->family, flow->sender)));
		json_object_set_new(line, "destination", json_string(address_text(flow->family, flow->receiver)));
		json_object_set_new(line, "service", json_string(service_text(flow)));
	}
	json_print(line);
}

static void print_text(const struct hopper_drop *drop, const char *time, const char *interface, const char *hint)
{
	const struct hopper_flow *flow = &drop->flow;

	if (time)
		printf("%s  ", time);
	printf("%-10s %-13s %7" PRIu64 "  ", interface ?: "-", verdict_names[reason_of(drop)], drop->count);
	if (flow->family)
		printf("%s → %s  %s", address_text(flow->family, flow->sender),
		       address_text(flow->family, flow->receiver), traffic_text(flow, reason_of(drop)));
	else
		printf("packets whose flows are not shown");
	puts(was_let_through(drop) ? "  (let through)" : "");
	if (hint)
		printf("  %s usually means: %s\n", verdict_names[reason_of(drop)], hint);
}

static void print_line(struct drop_list *list, const struct hopper_drop *drop)
{
	char moment[sizeof("2000-01-01T00:00:00Z")], name[IF_NAMESIZE];
	u32 reason = reason_of(drop);
	time_t now = time(NULL);

	strftime(moment, sizeof(moment), list->json ? "%FT%TZ" : "%T", (list->json ? gmtime : localtime)(&now));
	if (drop->ifindex && !if_indextoname(drop->ifindex, name))
		snprintf(name, sizeof(name), "if%u", drop->ifindex);
	/* A sample does not say when it was taken. */
	(list->json ? print_json : print_text)(drop, list->follows ? moment : NULL, drop->ifindex ? name : NULL,
					       list->hinted[reason] ? NULL : usual_causes[reason]);
	list->hinted[reason] = true;
	list->untold[was_let_through(drop)][reason] -= drop->count;
}

static int largest_first(const void *a, const void *b)
{
	const struct hopper_drop *left = a, *right = b;

	return (right->count > left->count) - (right->count < left->count);
}

/* Returns how many lines it printed. Each reason gets a flow beyond `room`, so a flood cannot hide another kind. */
static u32 print_batch(struct drop_list *list, u32 room)
{
	bool shown[2][HOPPER_VERDICT_COUNT] = {};
	u32 lines = 0;

	if (list->count)
		qsort(list->flows, list->count, sizeof(*list->flows), largest_first);
	for (struct hopper_drop *drop = list->flows; drop < list->flows + list->count; drop++) {
		bool *has_line = &shown[was_let_through(drop)][reason_of(drop)];

		/* A sample can come after its packet was told of without a flow. */
		drop->count = MIN(drop->count, list->untold[was_let_through(drop)][reason_of(drop)]);
		if (!drop->count || (lines >= room && *has_line))
			continue;
		print_line(list, drop);
		*has_line = true;
		lines++;
	}
	list->count = 0;
	for (int would_drop = 0; would_drop < 2; would_drop++) {
		for (int reason = 0; reason < HOPPER_VERDICT_COUNT; reason++) {
			struct hopper_drop rest = { .verdict = reason | would_drop * HOPPER_WOULD_DROP,
						    .count = list->untold[would_drop][reason] };

			if (rest.count)
				print_line(list, &rest);
			lines += !!rest.count;
		}
	}
	return lines;
}

int drop_list_print(bool json)
{
	struct drop_list list = { .json = json };

	if (look(&list, false))
		return -1;
	if (!print_batch(&list, UINT32_MAX) && !json)
		puts(list.has_keys ? "nothing has been dropped" : "no keys are loaded");
	free(list.flows);
	return 0;
}

int drop_list_follow(bool json)
{
	const struct timespec interval = { .tv_nsec = LOOK_INTERVAL * 1000000 };
	struct drop_list list = { .json = json, .follows = true };
	u64 quiet_until = 0;
	int failures = 0;
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	setlinebuf(stdout);
	if (look(&list, true))
		return -1;
	warnx("watching for drops%s; Ctrl-C ends it", list.has_keys ? "" : ", though no keys are loaded");
	for (bool ends = false; !ends && failures < FAILED_LOOKS && !ferror(stdout);) {
		ends = sigtimedwait(&endings, NULL, &interval) > 0;
		/* A look can fail while a bundle is being loaded. */
		failures = look(&list, false) ? failures + 1 : 0;
		if ((ends || boot_time() >= quiet_until) && print_batch(&list, BATCH_FLOWS))
			quiet_until = boot_time() + BATCH_INTERVAL;
	}
	free(list.flows);
	return failures || ferror(stdout) ? -1 : 0;
}
