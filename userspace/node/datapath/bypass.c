// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "datapath/bypass.h"

static const struct unit {
	char letter;
	u32 seconds;
} units[] = { { 'd', 24 * 3600 }, { 'h', 3600 }, { 'm', 60 }, { 's', 1 }, {} };

static const u32 only_key;

u64 duration_parse(const char *text)
{
	u64 total = 0;

	for (const struct unit *unit = units; unit->letter && isdigit((u8)*text); unit++) {
		char *end;
		u64 count = strtoull(text, &end, 10);

		if (*end != unit->letter)
			continue;
		total += MIN(count, UINT32_MAX) * unit->seconds;
		text = end + 1;
	}
	return *text ? 0 : total;
}

const char *duration_text(u32 seconds)
{
	static char text[sizeof("49710d23h59m59s")];
	char *end = text;

	*end = 0;
	for (const struct unit *unit = units; unit->letter; seconds %= unit++->seconds)
		if (seconds >= unit->seconds)
			end += sprintf(end, "%u%c", seconds / unit->seconds, unit->letter);
	return text;
}

static u64 nanoseconds_since_boot(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return (u64)now.tv_sec * HOPPER_SECOND + now.tv_nsec;
}

int bypass_left(const struct node *node, u32 *seconds)
{
	const struct map_set *set = &node->xdp.sets[XDP_BYPASS];
	u64 until, now = nanoseconds_since_boot();

	*seconds = node->host.bypass_seconds;
	for (u32 i = 0; i < set->count; i++) {
		if (bpf_map_lookup_elem(set->maps[i].fd, &only_key, &until))
			return fail_errno("cannot read the router's bypass");
		if (until > now)
			*seconds = MAX(*seconds, howmany(until - now, HOPPER_SECOND));
	}
	return 0;
}

/* Before the change, so that one which fails half way is on record too. */
static void log_request(u32 seconds)
{
	const char *user = getlogin() ?: getenv("SUDO_USER") ?: "root";
	char now[sizeof("2000-01-01T00:00:00+0000")] = "";

	strftime(now, sizeof(now), "%FT%T%z", localtime(&(time_t){ time(NULL) }));
	syslog(LOG_DAEMON | LOG_WARNING, "bypass %s%s, by %s at %s", seconds ? "for " : "off", duration_text(seconds),
	       user, now);
}

static int set_deadline(struct node *node, u32 seconds)
{
	const struct map_set *set = &node->xdp.sets[XDP_BYPASS];
	u64 until = seconds ? nanoseconds_since_boot() + (u64)seconds * HOPPER_SECOND : 0;

	if (!set->count && (node->forwards || node->xdp.interface_count))
		return fail("the XDP object has no bypass: attach the one from this version of HOPPER");
	if (!set->count && !node->host.has_keys)
		return fail("there is nothing to bypass: no keys are loaded, and the XDP object is not attached");
	log_request(seconds);
	for (u32 i = 0; i < set->count; i++)
		if (bpf_map_update_elem(set->maps[i].fd, &only_key, &until, BPF_ANY))
			return fail_errno("cannot set the router's bypass");
	return node->host.has_keys ? node->host.backend->bypass(&node->host, seconds) : 0;
}

int bypass(u32 seconds)
{
	struct node node;
	int result = node_open(&node, NULL) ?: set_deadline(&node, seconds);

	if (!result && seconds)
		warnx("warning: this node lets failed packets through for the next %s", duration_text(seconds));
	node_close(&node);
	return result;
}
