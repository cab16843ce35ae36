// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* common/channel/client.c on Linux. */
#include <inttypes.h>
#include <sys/mman.h>

#include "hopperd/daemon.h"

/* After this many packets, the timers get their turn. */
enum { RECEIVE_BURST = 64 };
/* Fewer unanswered reports than this may just have been lost. */
enum { SILENT_REPORTS = 4 };

static void send_datagram(struct hopper_client *client, const u8 *datagram, size_t len, bool hello_retry)
{
	struct daemon *daemon = client->owner;

	transport_send(&daemon->transport, datagram, len, hello_retry);
}

static bool is_same_installation(const struct hopper_identity *a, const struct hopper_identity *b)
{
	return !memcmp(a->identifier, b->identifier, sizeof(a->identifier));
}

static const char *store_key(struct hopper_client *client, const struct hopper_identity *next)
{
	struct daemon *daemon = client->owner;
	struct hopper_identity stored;
	struct store store;
	int result;

	failure_forget();
	store_open(&store, daemon->state);
	if (!state_read_identity(&store, &daemon->summary, &stored) || !is_same_installation(&stored, next))
		result = fail("this node's enrolment has been removed or replaced");
	else
		result = state_write_identity(&store, &daemon->summary, next);
	store_close(&store);
	explicit_bzero(&stored, sizeof(stored));
	if (result) {
		warnx("cannot associate with the controller until the next key can be stored");
		return strcpy(daemon->key_problem, failure_cause());
	}
	warnx("associated with the controller");
	return NULL;
}

static const char *install(struct hopper_client *client, u8 *bundle, size_t *len, u32 trial_seconds)
{
	struct daemon *daemon = client->owner;
	struct held held;

	daemon->incoming_was_used = true;
	failure_forget();
	if (loader_accept(daemon->state, bundle, *len, trial_seconds, &held))
		return strcpy(daemon->refusal, failure_cause());
	daemon_adopt(daemon, &held);
	guard_round(daemon);
	warnx("loaded serial %" PRIu64 " from the controller%s", daemon->summary.serial,
	      trial_seconds ? ", on trial" : "");
	return NULL;
}

static void take_poll(struct hopper_client *client, const u8 *message, size_t len)
{
	struct daemon *daemon = client->owner;
	u8 datagram[HOPPER_MAX_DATAGRAM];
	struct hopper_poll poll;

	if (len < HOPPER_POLL_LEN)
		return;
	poll = hopper_read_poll(message);
	daemon_watch_counting(daemon);
	len = readings_answer(&daemon->readings, &poll, datagram + HOPPER_MESSAGE_AT);
	if (len)
		hopper_client_send(client, datagram, len);
}

static void fill_report(struct hopper_client *client, struct hopper_report *report)
{
	struct daemon *daemon = client->owner;
	struct hopper_records settings = daemon_settings(daemon);

	client->take_poll = hopper_is_host(&daemon->summary) || daemon->summary.is_delegate ? take_poll : NULL;
	alarms_collect(&daemon->alarms);
	report->summary = &daemon->summary;
	report->counters = daemon->alarms.counters;
	report->would_drop = daemon->alarms.would_drop;
	report->bypassed = daemon->alarms.bypassed;
	report->abilities = daemon->alarms.abilities;
	report->by_bpf = daemon->alarms.by_bpf;
	report->room.storage = HOPPER_BUNDLE_MAX;
	report->room.entries = report->by_bpf ? CONFIG_HOPPER_BPF_ENTRIES : 0;
	report->problem = daemon_problem(daemon);
	report->is_open = daemon->guard.is_open;
	report->on_trial = daemon->trial_end;
	report->note = hopper_records_next(&settings, HOPPER_RECORD_NOTE);
	report->note_len = report->note ? hopper_record_len(report->note) : 0;
}

static const struct hopper_client_ops ops = { send_datagram, store_key, install, fill_report };

void follow_identity(struct daemon *daemon)
{
	struct hopper_identity identity;
	struct store store;
	bool found;

	store_peek(&store, daemon->state);
	found = daemon->has_bundle && state_read_identity(&store, &daemon->summary, &identity);
	store_close(&store);
	if (daemon->enrolled && !(found && is_same_installation(&identity, &daemon->client.identity))) {
		hopper_client_stop(&daemon->client);
		daemon->enrolled = false;
	}
	if (found && !daemon->enrolled) {
		hopper_client_start(&daemon->client, &ops, daemon, &identity, daemon->incoming.bytes,
				    HOPPER_BUNDLE_MAX);
		daemon->enrolled = true;
		daemon->last_contact = boot_time();
		warnx("following the controller as installation %u of \"%s\"", identity.number, daemon->summary.node);
	}
	explicit_bzero(&identity, sizeof(identity));
}

static void take_reply(struct daemon *daemon, const struct reply *reply, u32 source)
{
	bool is_call = hopper_channel_is_call(&daemon->client.identity, reply->message, reply->len);
	u32 generation = daemon->client.identity.generation;

	if (hopper_client_receive(&daemon->client, reply->message, reply->len, boot_time())) {
		daemon->last_contact = boot_time();
		daemon->joining.greeter.unanswered = 0;
		/* A call does not show that the controller hears us from there. */
		if (!is_call)
			moving_note_answer(daemon, &reply->packet.flow);
	}
	if (daemon->client.told_time)
		countdown_set(daemon, daemon->client.told_time);
	/* Hellos take turns in the control epochs. Stay in the one that was answered. */
	if (generation != daemon->client.identity.generation)
		daemon->transport.sources[source].epoch = reply->epoch;
	/* The client has wiped the bundle, and its pages can go. */
	if (daemon->incoming_was_used)
		madvise(daemon->incoming.bytes, HOPPER_BUNDLE_MAX, MADV_DONTNEED);
	daemon->incoming_was_used = false;
}

void follow_receive(struct daemon *daemon, int which)
{
	struct arrival arrival;

	for (int i = 0; i < RECEIVE_BURST && transport_receive(&daemon->transport, which, &arrival); i++) {
		if (arrival.verdict == HOPPER_PASSED && daemon->enrolled)
			take_reply(daemon, &arrival.reply, arrival.source);
		else if (arrival.verdict == HOPPER_NO_KEY && arrival.reply.message && daemon->enrolled)
			moving_take_invitation(daemon, &arrival.reply);
		else if (arrival.verdict == HOPPER_BAD_TAG || arrival.verdict == HOPPER_BAD_SEAL ||
			 arrival.verdict == HOPPER_WRONG_PORT)
			alarms_add(&daemon->alarms, &arrival.reply.packet.flow, arrival.verdict, arrival.ifindex);
	}
}

bool follow_is_answered(const struct daemon *daemon)
{
	return daemon->enrolled && daemon->client.associated && daemon->client.unanswered < SILENT_REPORTS;
}

const char *follow_problem(const struct daemon *daemon)
{
	return daemon->client.key_problem ?: daemon->client.refusal ?: daemon_problem(daemon);
}
