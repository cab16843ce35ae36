/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* common/channel/client.c on a UDP socket. The core knows its packets, and tags them in a control
 * epoch. */
#include <zephyr/net/socket.h>

#include "base/alarms.h"
#include "channel/refill.h"
#include "join.h"
#include "loader.h"
#include "module.h"
#include "base/records.h"
#include "room.h"
#include "sleep.h"
#include "windows.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

/* In milliseconds. */
enum {
	/* On the socket, where no nudge is noticed. */
	LONGEST_WAIT = 1000,
	SHORT_WAIT = 50,
	/* Replay windows that the flash budget has held back are looked at this often. */
	LONGEST_REST = 60000,
	BATCH_INTERVAL = 5000,
	/* For the controller to answer a sleeper that has failed before, and would join again. */
	FIRST_CHANCE = 2000,
};

static struct hopper_client client;
static struct hopper_bundle current;
static struct hopper_counts counts;
static struct net_sockaddr controller;
static struct zsock_pollfd channel = { .fd = -1, .events = ZSOCK_POLLIN };
static u64 quiet_until, last_rest;
static u64 lost_at; /* unless the controller answers before */
static bool enrolled, must_restart, was_answered;
static K_SEM_DEFINE(nudged, 0, 1);

static void make_address(struct net_sockaddr *made, u8 family, const u8 *address, const u8 *port)
{
	memset(made, 0, sizeof(*made));
	memcpy(&net_sin(made)->sin_port, port, 2);
	if (HOPPER_HAS(IPV6) && family == HOPPER_IPV6) {
		made->sa_family = NET_AF_INET6;
		memcpy(&net_sin6(made)->sin6_addr, address, 16);
	} else {
		made->sa_family = NET_AF_INET;
		memcpy(&net_sin(made)->sin_addr, address, 4);
	}
}

static void close_channel(void)
{
	if (channel.fd >= 0) {
		zsock_close(channel.fd);
	}
	channel.fd = -1;
}

/* It fails until the interface has the address, and is tried again for each datagram. */
static bool open_channel(void)
{
	const u8 *source = hopper_find(current.settings, HOPPER_RECORD_SOURCE, "", 0);
	static struct net_sockaddr bound;
	const struct hopper_controller *theirs;
	struct net_sockaddr ours;

	if (!source) {
		return false;
	}
	theirs = &current.summary.controllers.by_family[source[0] == HOPPER_IPV6];
	make_address(&ours, source[0], source + 1, theirs->port);
	make_address(&controller, source[0], theirs->address, theirs->port);
	if (channel.fd >= 0 && !memcmp(&ours, &bound, sizeof(ours))) {
		return true;
	}
	close_channel();
	bound = ours;
	channel.fd = zsock_socket(ours.sa_family, NET_SOCK_DGRAM, NET_IPPROTO_UDP);
	if (channel.fd < 0) {
		LOG_ERR("no socket is left for the controller: raise CONFIG_NET_MAX_CONTEXTS");
	} else if (zsock_bind(channel.fd, &ours, sizeof(ours))) {
		close_channel();
	}
	return channel.fd >= 0;
}

static void note_contact(void)
{
	lost_at = ~0ull;
	if (IS_ENABLED(CONFIG_HOPPER_JOIN)) {
		hopper_join_stop();
	}
}

static void turn_epoch(void *unused)
{
	hopper_node.control_turn ^= 1;
}

/* Hellos take turns in the control epochs. Stay in the one that was answered. */
static void keep_epoch(void *unused)
{
	hopper_node.control_turn = hopper_node.control_heard;
}

static void send_datagram(struct hopper_client *self, const u8 *datagram, size_t len,
			  bool hello_retry)
{
	/* A sleeper whose power goes off after each sync would never get to the end of the wait. */
	bool is_brief = !was_answered && hopper_sleep_seconds(&hopper_node.keyring);

	lost_at = MIN(lost_at, hopper_uptime() + (is_brief ? 2 * FIRST_CHANCE : HOPPER_LOST_AFTER));
	if (hello_retry) {
		hopper_between_packets(turn_epoch, NULL);
	}
	if (open_channel()) {
		zsock_sendto(channel.fd, datagram, len, ZSOCK_MSG_DONTWAIT, &controller,
			     sizeof(controller));
	}
}

static const char *store_key(struct hopper_client *self, const struct hopper_identity *next)
{
	if (!hopper_identity_write(next)) {
		return "the settings cannot store the next key";
	}
	hopper_between_packets(keep_epoch, NULL);
	LOG_INF("associated with the controller");
	return NULL;
}

static void adopt(void)
{
	client.buffer = hopper_incoming();
	hopper_loader_current(&current);
	hopper_adopt();
}

static __noinline void tell_drops(u64 now)
{
	struct hopper_batch batch;

	if (now >= quiet_until && hopper_client_takes_drops(&client)) {
		hopper_between_packets(hopper_alarms_take, &batch);
		hopper_client_add_drops(&client, batch.drops, batch.count);
		quiet_until = batch.count ? now + BATCH_INTERVAL : 0;
	}
}

static const char *install(struct hopper_client *self, u8 *bundle, size_t *len, u32 trial_seconds)
{
	const char *refusal = hopper_loader_take_update(*len, trial_seconds);

	/* A sleeper's drops go with the report that follows, and cost none of their own. */
	if (hopper_sleep_seconds(&hopper_node.keyring)) {
		tell_drops(hopper_uptime());
		quiet_until = hopper_uptime() + BATCH_INTERVAL;
	}
	if (refusal) {
		LOG_ERR("the controller's bundle is refused: %s", refusal);
		return refusal;
	}
	adopt();
	LOG_INF("loaded serial %u%s", (u32)current.summary.serial,
		trial_seconds ? ", on trial" : "");
	return NULL;
}

static void fill_report(struct hopper_client *self, struct hopper_report *report)
{
	hopper_counts_read(&counts);
	report->abilities = hopper_firmware_abilities;
	report->room = hopper_firmware_room(hopper_setting_room());
	report->summary = &current.summary;
	report->counters = counts.packets;
	report->would_drop = counts.would_drop;
	report->on_trial = hopper_loader_trial_end();
	hopper_sleep_report(&report->waking);
	report->waking.outline = report->waking.sleeps ? hopper_outline_sum(&current) : 0;
	report->note = hopper_find(current.settings, HOPPER_RECORD_NOTE, "", 0);
	report->note_len = report->note ? hopper_record_len(report->note) : 0;
}

static const struct hopper_client_ops ops = { send_datagram, store_key, install, fill_report };

void hopper_follow_nudge(void)
{
	k_sem_give(&nudged);
}

void hopper_follow_interrupt(void)
{
	note_contact();
	hopper_client_stop(&client);
	enrolled = false;
	must_restart = true;
	hopper_follow_nudge();
}

struct hopper_following hopper_following(void)
{
	return (struct hopper_following){ client.identity.number, enrolled, client.associated };
}

static void restart(void)
{
	struct hopper_identity identity;

	must_restart = false;
	if (IS_ENABLED(CONFIG_HOPPER_JOIN)) {
		hopper_applicant_prepare();
	}
	enrolled = hopper_identity_read(&identity) && hopper_loader_current(&current);
	if (enrolled) {
		hopper_client_start(&client, &ops, NULL, &identity, hopper_incoming(),
				    HOPPER_BUNDLE_ROOM);
		/* The joiner wipes its part of the room when it stops. */
		client.reclaim_buffer = note_contact;
		hopper_sleep_reset();
	}
	hopper_wipe(&identity, sizeof(identity));
}

static void undo_trial(void)
{
	const char *refusal;

	hopper_follow_interrupt();
	refusal = hopper_loader_restore();
	adopt();
	LOG_WRN("the trial was not confirmed: %s", refusal ?: "back at the stored bundle");
}

static void take_datagrams(void)
{
	static u8 datagram[HOPPER_MAX_DATAGRAM];
	ssize_t len = 1;

	/* A few at a time, so that the timers get their turn. */
	for (int i = 0; i < 16 && channel.fd >= 0 && len > 0; i++) {
		len = zsock_recv(channel.fd, datagram, sizeof(datagram), ZSOCK_MSG_DONTWAIT);
		if (len > 0 && enrolled &&
		    hopper_client_receive(&client, datagram, len, hopper_uptime())) {
			was_answered = true;
			note_contact();
		}
	}
}

static void store_windows(void *unused)
{
	hopper_store_windows(false);
}

/* These return when to take the next turn. */
static u64 await_enrolment(void)
{
	u64 next = ~0ull;

	close_channel();
	if (IS_ENABLED(CONFIG_HOPPER_JOIN)) {
		next = hopper_join_turn(NULL, hopper_loader_current(&current) ? &current : NULL);
	}
	if (next == ~0ull && !must_restart) {
		hopper_sleep_fail(-ENOENT);
	}
	return next;
}

static u64 rest(void)
{
	/* What came now would hold the stack's buffers until the next sync. */
	close_channel();
	if (IS_ENABLED(CONFIG_HOPPER_JOIN)) {
		hopper_join_pause();
	}
	return hopper_loader_trial_end() ?: ~0ull;
}

static u64 talk(bool sleeps)
{
	u64 now = hopper_uptime(), next;
	bool is_lost =
		IS_ENABLED(CONFIG_HOPPER_JOIN) && now >= lost_at && now >= last_rest + FIRST_CHANCE;

	/* The joiner needs the room of a transfer that has stalled. */
	if (is_lost && client.transfer.len) {
		hopper_client_rest(&client);
		hopper_client_wake(&client, now);
	}
	if (!sleeps || client.is_current) {
		tell_drops(now);
	}
	next = hopper_client_tick(&client, now);
	if (is_lost) {
		u64 due = hopper_join_turn(&client.identity, &current);

		/* Its frames do not end the wait on the socket. */
		next = MIN(next, due < now + LONGEST_WAIT ? now + SHORT_WAIT : due);
	}
	return MIN(next, now + (sleeps ? SHORT_WAIT : LONGEST_WAIT));
}

static u64 take_turn(void)
{
	u64 trial_end = hopper_loader_trial_end(), planned, due;
	bool sleeps, rested = client.rests;

	if (trial_end && hopper_uptime() >= trial_end) {
		undo_trial();
	}
	if (must_restart) {
		restart();
	}
	take_datagrams();
	if (!enrolled) {
		return await_enrolment();
	}
	sleeps = hopper_sleep_seconds(&hopper_node.keyring);
	if (sleeps) {
		hopper_between_packets(store_windows, NULL);
	}
	if (rested) {
		last_rest = hopper_uptime();
	}
	planned = hopper_sleep_turn(&client, hopper_uptime());
	due = client.rests ? rest() : talk(sleeps);
	return MIN(planned, due);
}

static void run(void *a, void *b, void *c)
{
	k_sem_take(&nudged, K_FOREVER);
	for (;;) {
		u64 next, now;
		int wait;

		k_mutex_lock(&hopper_loading, K_FOREVER);
		next = take_turn();
		now = hopper_uptime();
		wait = next > now && !must_restart ? MIN(next - now, LONGEST_REST) : 0;
		k_mutex_unlock(&hopper_loading);
		if (channel.fd < 0 || zsock_poll(&channel, 1, wait) < 0) {
			k_sem_take(&nudged, K_MSEC(wait));
		}
	}
}

K_THREAD_DEFINE(hopper_follow, CONFIG_HOPPER_STACK_SIZE, run, NULL, NULL, NULL,
		CONFIG_HOPPER_PRIORITY + 1, 0, 0);
