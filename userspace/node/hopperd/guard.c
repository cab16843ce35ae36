// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Other programs change what we have set up. tcx and XDP links send no news, so rounds also go by the clock. */
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/rtnl.h"
#include "datapath/host/ports.h"
#include "datapath/neighbours.h"
#include "datapath/survey.h"
#include "hopperd/daemon.h"
#include "hopperd/service.h"

/* Milliseconds. The pause keeps a storm of news, or a program that fights back, from taking all our time. */
enum { INTERVAL = 400, PAUSE = 20, RELOAD_PAUSE = 30000 };

static struct alarms *alarms;

static void raise_repair(u32 ifindex)
{
	alarms_add_repair(alarms, ifindex);
}

void guard_start(struct daemon *daemon)
{
	alarms = &daemon->alarms;
	repair_listener = raise_repair;
}

void guard_hear(struct daemon *daemon, u32 news)
{
	struct guard *guard = &daemon->guard;

	guard->neighbours_are_due |= !!(news & NEWS_OF_NEIGHBOURS);
	if (news)
		guard->due = MIN(guard->due, guard->last + PAUSE);
}

static bool lacks_keys(const struct daemon *daemon, const struct node *node)
{
	const struct hopper_summary *summary = &daemon->summary;

	return (hopper_is_host(summary) || summary->is_delegate) &&
	       (!node->host.has_keys || node->host.summary.serial < summary->serial);
}

static void mend(struct daemon *daemon)
{
	struct guard *guard = &daemon->guard;

	site_links_sync(&daemon->site_links);
	relaying_sync(&daemon->relaying, daemon_settings(daemon));
	/* A router that was unloaded stays closed. */
	if (daemon->has_bundle)
		attach_sync(&daemon->attachments, &daemon->wishes, &daemon->summary, daemon_settings(daemon));
	if (guard->neighbours_are_due || guard->neighbour_problem[0]) {
		failure_forget();
		neighbours_sync(daemon_settings(daemon));
		strcpy(guard->neighbour_problem, failure_cause());
	}
	guard->neighbours_are_due = false;
	failure_forget();
	if (daemon->has_bundle)
		ports_sync(daemon_settings(daemon), false);
}

/* Returns whether the keys have gone from the kernel. */
static bool look(struct daemon *daemon, struct survey *survey)
{
	struct node node;
	bool lacks = false;
	int failed;

	*survey = (struct survey){};
	if (!daemon->has_bundle)
		return false;
	failure_forget();
	failed = node_open(&node, NULL);
	if (!failed) {
		lacks = lacks_keys(daemon, &node);
		/* Without the privilege to look at the keys, it goes by the bundle. */
		node.forwards = hopper_is_forwarder(&daemon->summary);
		failed = survey_take(survey, &node, daemon_settings(daemon));
	}
	if (failed)
		fault_add(&survey->faults, FAULT_OPEN, NULL, "cannot tell whether this node is protected: %s",
			  failure_cause());
	node_close(&node);
	if (lacks)
		fault_add(&survey->faults, FAULT_OPEN, NULL,
			  "the keys have gone from the kernel, and cannot be put back");
	return lacks;
}

/* What could not be done explains what is amiss, and so comes first. */
static const char *first_problem(const struct daemon *daemon, const char *failure, const struct survey *survey)
{
	const struct fault *fault = fault_gravest(&survey->faults);
	const char *const all[] = { daemon->attachments.problem, failure,
				    fault ? fault->text : "",	 daemon->site_links.problem,
				    daemon->relaying.problem,	 daemon->guard.neighbour_problem };

	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		if (all[i][0])
			return all[i];
	return "";
}

static void take_note(struct daemon *daemon, const char *failure, const struct survey *survey)
{
	const struct fault *fault = fault_gravest(&survey->faults);
	const char *problem = first_problem(daemon, failure, survey);
	struct guard *guard = &daemon->guard;
	bool is_open = survey_is_open(survey);

	guard->has_open_port = fault && fault->kind == FAULT_OPEN;
	if (is_open == guard->is_open && !strcmp(problem, guard->problem))
		return;
	if (guard->has_open_port)
		alarm_log(problem);
	else if (problem[0] && problem != daemon->site_links.problem)
		warnx("%s", problem);
	guard->is_open = is_open;
	strcpy(guard->problem, problem);
	if (daemon->enrolled)
		hopper_client_changed(&daemon->client);
}

/* hopperctl holds the lock while it works. What it has stored must be read before we act on our own settings. */
static void lock_state(struct daemon *daemon, struct store *store)
{
	for (;;) {
		store_peek(store, daemon->state);
		store_lock(store);
		if (poll(&(struct pollfd){ daemon->watcher, POLLIN, 0 }, 1, 0) <= 0)
			return;
		store_close(store);
		daemon_check_state(daemon);
	}
}

/* Returns whether the keys have gone from the kernel. If they may be reloaded, that is not yet a problem. */
static bool mend_and_look(struct daemon *daemon, bool may_reload)
{
	char failure[FAILURE_SIZE];
	struct survey survey = {};
	struct store store;
	bool lacks = false;

	lock_state(daemon, &store);
	failure_mute(true);
	/* An interface may have appeared between the two. */
	for (int tries = 2; tries--;) {
		survey_close(&survey);
		mend(daemon);
		strcpy(failure, failure_cause());
		lacks = look(daemon, &survey);
		if (!survey.faults.count || daemon->guard.problem[0])
			break;
	}
	failure_mute(false);
	store_close(&store);
	if (!lacks || !may_reload)
		take_note(daemon, failure, &survey);
	survey_close(&survey);
	return lacks;
}

void guard_round(struct daemon *daemon)
{
	struct guard *guard = &daemon->guard;
	bool may_reload = boot_time() >= guard->reload_at;

	if (mend_and_look(daemon, may_reload) && may_reload) {
		/* Otherwise hopperctl has just loaded them, into maps that we cannot reach. */
		bool had_keys = guard->checksum_seen == daemon->checksum;

		daemon_reload(daemon, NULL);
		if (mend_and_look(daemon, false))
			guard->reload_at = boot_time() + RELOAD_PAUSE;
		else if (had_keys && daemon->has_bundle)
			repair_tell(0, "the keys had gone from the kernel");
	}
	guard->checksum_seen = daemon->checksum;
	guard->last = boot_time();
	guard->due = guard->last + INTERVAL;
	if (guard->owes_ready)
		guard_say_ready(daemon);
}

void guard_tick(struct daemon *daemon)
{
	if (boot_time() >= daemon->guard.due)
		guard_round(daemon);
}

void guard_say_ready(struct daemon *daemon)
{
	daemon->guard.owes_ready = daemon->guard.has_open_port;
	if (!daemon->guard.has_open_port)
		service_notify("READY=1");
}
