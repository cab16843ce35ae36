// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* common/join on Linux: the greeter, and the joiner of a node that has lost the controller. */
#include <stdlib.h>

#include "base/interfaces.h"
#include "hopperd/daemon.h"
#include "joining/frames.h"

enum { RECEIVE_BURST = 64, LOOK_INTERVAL = 10000 };

static bool may_join(const struct daemon *daemon)
{
	return daemon->enrolled && daemon->summary.legacy.rates[HOPPER_RULE_JOIN];
}

/* One that cannot reach the controller itself would only keep joiners from a greeter that can. */
static bool greets(const struct daemon *daemon)
{
	return may_join(daemon) && follow_is_answered(daemon);
}

/* A frame that BPF has admitted comes up at a bridge's port, though people think of the bridge. */
static bool name_port(struct hopper_greeter *greeter, u32 port, char *name)
{
	struct hopper_records settings = daemon_settings(greeter->owner);
	const struct link *link, *master;
	struct links links;
	bool is_open;

	if (list_links(&links))
		return false;
	link = link_by_index(&links, port);
	master = link ? link_by_index(&links, link->master) : NULL;
	is_open = link && (link_is_named(link, settings, HOPPER_RECORD_GREET) ||
			   (master && link_is_named(master, settings, HOPPER_RECORD_GREET)));
	if (is_open)
		memcpy(name, link->name, sizeof(link->name));
	free(links.all);
	return is_open;
}

static void send_as_greeter(struct hopper_greeter *greeter, const struct hopper_join_place *to, const u8 *frame,
			    size_t len)
{
	const struct daemon *daemon = greeter->owner;

	frames_send(daemon->joining.socket, to, frame, len);
}

static void pass_back(struct hopper_client *client, const u8 *message, size_t len)
{
	struct daemon *daemon = client->owner;

	hopper_greeter_answer(&daemon->joining.greeter, message, len);
}

static void pass_on(struct hopper_greeter *greeter, u8 *datagram, size_t len)
{
	struct daemon *daemon = greeter->owner;

	daemon->client.pass_back = pass_back;
	hopper_client_send(&daemon->client, datagram, len);
	/* The greeter now waits for a word from the controller, which a report brings. */
	if (greeter->unanswered == HOPPER_GREETER_UNANSWERED)
		hopper_client_changed(&daemon->client);
}

static const struct hopper_greeter_ops greeter_ops = { name_port, send_as_greeter, pass_on };

void joining_open(struct daemon *daemon)
{
	daemon->joining.socket = frames_open();
	daemon->joining.greeter.ops = &greeter_ops;
	daemon->joining.greeter.owner = daemon;
}

static void send_as_joiner(struct hopper_joiner *joiner, const struct hopper_join_place *to, const u8 *frame,
			   size_t len)
{
	const struct joining *joining = joiner->owner;

	frames_send(joining->socket, to, frame, len);
}

static void stop_rejoining(struct joining *joining)
{
	hopper_joiner_stop(&joining->joiner);
	buffer_wipe(&joining->enrolment);
	explicit_bzero(&joining->applicant, sizeof(joining->applicant));
	joining->rejoins = false;
}

static void start_rejoining(struct daemon *daemon)
{
	struct joining *joining = &daemon->joining;
	struct store store;

	store_peek(&store, daemon->state);
	joining->rejoins = applicant_read(&store, &joining->applicant) > 0 &&
			   applicant_has_controller(&joining->applicant) && !buffer_reserve(&joining->enrolment);
	store_close(&store);
	if (!joining->rejoins)
		return stop_rejoining(joining);
	hopper_joiner_start(&joining->joiner, send_as_joiner, joining, &joining->applicant.is, joining->enrolment.bytes,
			    HOPPER_BUNDLE_MAX);
	hopper_joiner_has(&joining->joiner, &daemon->client.identity, &daemon->summary, daemon_settings(daemon));
	joining->said[0] = 0;
	warnx("the controller does not answer, so this node tries to join again");
}

/* If the enrolment is refused, the joiner rests on. Each try would cost the controller an installation. */
static void take_enrolment(struct daemon *daemon)
{
	struct joining *joining = &daemon->joining;
	struct held held;

	if (loader_join(daemon->state, joining->enrolment.bytes, joining->joiner.len, LOAD_UNATTENDED, &held) < 0)
		return;
	stop_rejoining(joining);
	daemon_adopt(daemon, &held);
	follow_identity(daemon);
	guard_round(daemon);
}

void joining_receive(struct daemon *daemon)
{
	struct joining *joining = &daemon->joining;
	struct join_frame frame;

	for (int i = 0; i < RECEIVE_BURST && frames_receive(joining->socket, &frame); i++) {
		if (greets(daemon))
			hopper_greeter_receive(&joining->greeter, &frame.from, frame.bytes, frame.len, boot_time());
		else if (joining->rejoins && hopper_joiner_receive(&joining->joiner, &frame.from, frame.bytes,
								   frame.len, boot_time()) == HOPPER_JOIN_ENROLLED)
			take_enrolment(daemon);
	}
}

static u64 rejoin(struct daemon *daemon, u64 now)
{
	struct joining *joining = &daemon->joining;
	const char *problem = joining->joiner.problem;

	if (problem && strcmp(problem, joining->said))
		warnx("cannot join again yet: %s", strcpy(joining->said, problem));
	return hopper_joiner_tick(&joining->joiner, now);
}

u64 joining_tick(struct daemon *daemon, u64 now)
{
	struct joining *joining = &daemon->joining;
	bool is_lost =
		may_join(daemon) && !follow_is_answered(daemon) && now >= daemon->last_contact + HOPPER_LOST_AFTER;

	if (may_join(daemon) && !joining->listens) {
		frames_listen(joining->socket);
		joining->listens = true;
	}
	if (joining->rejoins && !is_lost)
		stop_rejoining(joining);
	if (is_lost && !joining->rejoins && now >= joining->next_look) {
		joining->next_look = now + LOOK_INTERVAL;
		start_rejoining(daemon);
	}
	if (joining->rejoins)
		return rejoin(daemon, now);
	return greets(daemon) ? hopper_greeter_tick(&joining->greeter, now) : ~0ull;
}
