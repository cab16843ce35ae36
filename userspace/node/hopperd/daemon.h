/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What hopperd knows, and its work: daemon.c loads the bundle, guard.c keeps the machine in step with it, follow.c
 * talks with the controller, and moving.c keeps that up while the node's address changes. joining.c greets other
 * nodes, and joins again when this one has lost the controller.
 */
#ifndef HOPPER_DAEMON_H
#define HOPPER_DAEMON_H

#include "datapath/forwarder/attach.h"
#include "datapath/loader.h"
#include "hopperd/alarms.h"
#include "hopperd/countdown.h"
#include "hopperd/readings.h"
#include "hopperd/relaying.h"
#include "hopperd/transport.h"
#include "join/greeter.h"
#include "joining/applicant.h"
#include "links/site_links.h"

/* Times are in milliseconds after boot. */
struct guard {
	u64 due;
	u64 last;
	u64 reload_at; /* not before */
	u32 checksum_seen; /* of the bundle in force at the last round */
	bool neighbours_are_due;
	bool is_open;
	bool has_open_port;
	bool owes_ready; /* the service manager waits for it */
	char problem[FAILURE_SIZE];
	char neighbour_problem[FAILURE_SIZE];
};

struct joining {
	int socket; /* or -1 */
	bool listens;
	struct hopper_greeter greeter;
	bool rejoins;
	u64 next_look; /* for a key pair */
	struct applicant applicant;
	struct hopper_joiner joiner;
	struct buffer enrolment;
	char said[FAILURE_SIZE];
};

struct daemon {
	const char *state;
	const char *bundle_path; /* or null */
	const char *object_path; /* or null */
	struct wishes wishes;

	/* Of the bundle in force. Its data keys are in the kernel and on the disk, and not here. */
	bool has_bundle;
	struct hopper_summary summary;
	struct buffer settings;
	u32 checksum;
	u64 trial_end;
	struct countdown countdown;

	int watcher; /* inotify, on the state folder, or -1 */
	int watch;
	u64 files; /* a sum over the watched files, where there is no inotify */
	struct attachments attachments;
	struct site_links site_links;
	struct relaying relaying;
	struct alarms alarms;
	struct readings readings;
	char object_problem[FAILURE_SIZE];
	struct guard guard;

	bool enrolled; /* and so the client runs */
	struct transport transport;
	struct hopper_client client;
	u64 last_contact; /* when the controller last spoke, or else when the client started */
	struct buffer incoming;
	bool incoming_was_used;
	char refusal[FAILURE_SIZE];
	char key_problem[FAILURE_SIZE];
	struct joining joining;
};

static inline struct hopper_records daemon_settings(const struct daemon *daemon)
{
	return (struct hopper_records){ daemon->settings.bytes, daemon->settings.bytes + daemon->settings.len };
}

static inline void daemon_watch_counting(struct daemon *daemon)
{
	readings_watch(&daemon->readings, &daemon->summary, daemon_settings(daemon), daemon->guard.is_open);
}

/* Puts keys and programs in place, and drops privileges. */
int daemon_start(struct daemon *daemon);
/* Takes note of the bundle now in force, and wipes it. */
void daemon_adopt(struct daemon *daemon, struct held *held);
/* Loads `path`, or with null what is stored. */
void daemon_reload(struct daemon *daemon, const char *path);
/* Notices what hopperctl has done. */
void daemon_check_state(struct daemon *daemon);
/* What needs the operator, or null. */
const char *daemon_problem(const struct daemon *daemon);

void guard_start(struct daemon *daemon);
/* Brings the next round forward. `news` is as rtnl_read_news() gives it. */
void guard_hear(struct daemon *daemon, u32 news);
/* Puts back whatever is missing, and looks at the result. */
void guard_round(struct daemon *daemon);
/* Does a round if one is due. */
void guard_tick(struct daemon *daemon);
/* Tells the service manager, once, as soon as no interface is open that could be protected. */
void guard_say_ready(struct daemon *daemon);

/* Starts, replaces or stops the client, to match the stored identity. */
void follow_identity(struct daemon *daemon);
/* Takes what waits on one of the transport's sockets. */
void follow_receive(struct daemon *daemon, int which);
/* Whether the controller answers. */
bool follow_is_answered(const struct daemon *daemon);
/* What the controller is told as this node's problem, or null. */
const char *follow_problem(const struct daemon *daemon);

/* Needs CAP_NET_RAW. */
void joining_open(struct daemon *daemon);
/* Takes what waits on the socket. */
void joining_receive(struct daemon *daemon);
/* Does what is due, and returns when more is. */
u64 joining_tick(struct daemon *daemon, u64 now);

/* Gives the transport the control keys of the bundle that is about to replace daemon->summary. */
void moving_adopt(struct daemon *daemon, const struct hopper_bundle *bundle);
/* A datagram has gone to the controller and back. `reply` is the flow that it came in. */
void moving_note_answer(struct daemon *daemon, const struct hopper_flow *reply);
/* Takes the keys in a message that came to an address which has none, if it is an invitation. */
void moving_take_invitation(struct daemon *daemon, const struct reply *reply);
/* Tries the new address at once if the machine may have got it. `news` is as rtnl_read_news() gives it. */
void moving_hear(struct daemon *daemon, u32 news);

#endif
