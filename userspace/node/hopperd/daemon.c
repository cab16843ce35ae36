// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/rtnl.h"
#include "datapath/bpf/finder.h"
#include "datapath/forwarder/xdp_object.h"
#include "datapath/host/endpoint_maps.h"
#include "hopperd/daemon.h"
#include "hopperd/service.h"

const char *daemon_problem(const struct daemon *daemon)
{
	if (hopper_is_forwarder(&daemon->summary) && objects_access == ACCESS_NONE)
		return "this node has become a forwarder: restart hopperd, so that it can attach the verifier";
	if (daemon->object_problem[0])
		return daemon->object_problem;
	return daemon->guard.problem[0] ? daemon->guard.problem : NULL;
}

static u32 checksum_of(const struct held *held)
{
	return held->file.len ? hopper_get_be(32, held->file.bytes + held->file.len - HOPPER_CHECKSUM_LEN) : 0;
}

void daemon_adopt(struct daemon *daemon, struct held *held)
{
	const struct hopper_records *settings = &held->bundle.settings;
	bool forwarded = hopper_is_forwarder(&daemon->summary);

	daemon_watch_counting(daemon);
	moving_adopt(daemon, &held->bundle);
	daemon->has_bundle = held->file.len;
	daemon->summary = held->bundle.summary;
	daemon->checksum = checksum_of(held);
	daemon->trial_end = held->trial_end;
	/* A relay has its secret among them. */
	explicit_bzero(daemon->settings.bytes, daemon->settings.len);
	daemon->settings.len = 0;
	if (daemon->has_bundle)
		buffer_append(&daemon->settings, settings->next, settings->end - settings->next);
	site_links_configure(&daemon->site_links, &held->bundle);
	held_wipe(held);
	if (!forwarded && hopper_is_forwarder(&daemon->summary) && objects_access == ACCESS_NONE)
		warnx("%s", daemon_problem(daemon));
	guard_hear(daemon, NEWS_OF_ALL);
	if (daemon->enrolled)
		hopper_client_changed(&daemon->client);
}

/* Returns the name of what is now in force, or null. */
static const char *load(const struct daemon *daemon, const char *path, struct held *held)
{
	int result =
		path ? loader_load(daemon->state, path, LOAD_UNATTENDED, held) : loader_restore(daemon->state, held);

	if (result < 0)
		return NULL;
	return path && !result ? path : held->trial_end ? "the bundle on trial" : "the last good bundle";
}

void daemon_reload(struct daemon *daemon, const char *path)
{
	struct held held;
	const char *name = load(daemon, path, &held);

	if (!name)
		return;
	daemon_adopt(daemon, &held);
	follow_identity(daemon);
	warnx("loaded %s", name);
}

static bool is_watched(const char *name)
{
	const char *dot = strrchr(name, '.');

	return dot ? !strcmp(dot + 1, identity_kind.suffix) || !strcmp(dot + 1, trial_kind.suffix) :
		     !strcmp(name, LAST_BUNDLE);
}

/* In place of inotify. Files are replaced whole, which gives them another inode and time. */
static bool files_have_changed(struct daemon *daemon)
{
	DIR *folder = opendir(daemon->state);
	u64 before = daemon->files;
	struct stat file;

	daemon->files = 0;
	for (struct dirent *entry; folder && (entry = readdir(folder));)
		if (is_watched(entry->d_name) && !fstatat(dirfd(folder), entry->d_name, &file, 0))
			daemon->files += file.st_ino + file.st_mtim.tv_sec * 1000000000ull + file.st_mtim.tv_nsec;
	if (folder)
		closedir(folder);
	return daemon->files != before;
}

/* The watch is renewed each time, since the folder itself may have been replaced. */
static bool state_has_changed(struct daemon *daemon)
{
	char events[4096] __attribute__((aligned(8)));
	int watch = inotify_add_watch(daemon->watcher, daemon->state, IN_MOVED_TO | IN_DELETE);
	bool changed = watch != daemon->watch;
	const struct inotify_event *event;
	ssize_t len;

	if (daemon->watcher < 0)
		return files_have_changed(daemon);
	daemon->watch = watch;
	while ((len = read(daemon->watcher, events, sizeof(events))) > 0) {
		for (char *at = events; at < events + len; at += sizeof(*event) + event->len) {
			event = (const void *)at;
			changed |= !event->len || is_watched(event->name);
		}
	}
	return changed;
}

void daemon_check_state(struct daemon *daemon)
{
	struct held current;
	struct store store;

	if (!state_has_changed(daemon))
		return;
	store_open(&store, daemon->state);
	state_read_current(&store, &current);
	store_close(&store);
	/* Most changes are our own. */
	if (checksum_of(&current) != daemon->checksum || current.trial_end != daemon->trial_end) {
		daemon_adopt(daemon, &current);
		warnx("%s", daemon->has_bundle ? "noticed a new bundle" : "noticed that the keys are gone");
	}
	held_wipe(&current);
	follow_identity(daemon);
}

/* A bad file must not leave a node without keys after a restart. */
static const char *load_at_start(const struct daemon *daemon, struct held *held)
{
	return load(daemon, daemon->bundle_path, held) ?: daemon->bundle_path ? load(daemon, NULL, held) : NULL;
}

/* The lock keeps hopperctl from filling the maps that are on their way out. It may have come just before. */
static int install_object(struct daemon *daemon, const struct held *held)
{
	struct held current;
	struct store store;
	int result;

	store_open(&store, daemon->state);
	if (state_read_current(&store, &current) &&
	    hopper_bundle_succession(&held->bundle.summary, &current.bundle.summary) == HOPPER_SUCCEEDS)
		held = &current;
	failure_forget();
	result = xdp_object_install(daemon->object_path, &held->bundle, &daemon->attachments);
	strcpy(daemon->object_problem, result ? failure_cause() : "");
	held_wipe(&current);
	store_close(&store);
	return result;
}

/* If the new object will not do, programs that are attached already carry on, and get the keys. */
static int start_forwarder(struct daemon *daemon, struct held *held)
{
	int result = install_object(daemon, held);

	objects_access = ACCESS_BY_ID;
	if (result) {
		held_wipe(held);
		if (!load_at_start(daemon, held))
			return -1;
	}
	return xdp_remember() ? 0 : result;
}

int daemon_start(struct daemon *daemon)
{
	const char *name;
	struct held held;
	bool forwards;

	if (finder_start())
		return -1;
	guard_start(daemon);
	daemon->watch = -1;
	daemon->watcher = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	/* A small kernel may lack inotify, and a busy one have none left. That must not leave the node open. */
	if (daemon->watcher < 0)
		warn("warning: cannot watch %s, and so looks at it each second", daemon->state);
	if (transport_open(&daemon->transport) || buffer_reserve(&daemon->settings) ||
	    buffer_reserve(&daemon->incoming))
		return -1;
	site_links_open(&daemon->site_links);
	joining_open(daemon);
	state_has_changed(daemon);

	objects_access = ACCESS_UPGRADING;
	name = load_at_start(daemon, &held);
	if (!name)
		return -1;
	forwards = hopper_is_forwarder(&held.bundle.summary);
	if (!forwards)
		objects_access = ACCESS_NONE;
	if (forwards ? start_forwarder(daemon, &held) :
		       relaying_start(&daemon->relaying, daemon->state, &held.bundle)) {
		held_wipe(&held);
		return -1;
	}
	alarms_collect(&daemon->alarms);
	daemon_adopt(daemon, &held);
	follow_identity(daemon);
	guard_round(daemon);
	if (!forwards && !endpoint.state)
		finder_stop();
	if (service_drop_privileges(forwards || endpoint.state || daemon->relaying.registry))
		return -1;
	/* libbpf has read all of the kernel's types. */
	malloc_trim(0);
	warnx("loaded %s", name);
	guard_say_ready(daemon);
	return 0;
}
