/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A neighbour that passes joiners' requests on to the controller, one at a time, and brings the answers back. It can
 * read none of them. docs/joining.md says how it chooses among too many. `now` is in milliseconds.
 */
#ifndef HOPPER_GREETER_H
#define HOPPER_GREETER_H

#include "channel/channel.h"
#include "frame.h"

enum {
	HOPPER_GREETER_INTERVAL = 50,
	HOPPER_GREETER_PORTS = 256,
	HOPPER_GREETER_WAITING = 32,
	HOPPER_GREETER_SESSIONS = 256,
	HOPPER_GREETER_SPENT = 2048, /* more than it passes on in the life of a seed */
	/* The controller opens no message after too many that were lost. */
	HOPPER_GREETER_UNANSWERED = HOPPER_MAX_SKIP / 4,
};

struct hopper_greeter;

struct hopper_greeter_ops {
	/* Writes the name of a port into 16 bytes, and returns whether the policy lets joiners in there. */
	bool (*name)(struct hopper_greeter *greeter, u32 port, char *name);
	void (*send)(struct hopper_greeter *greeter, const struct hopper_join_place *to, const u8 *frame, size_t len);
	/* As hopper_client_send(). */
	void (*pass_on)(struct hopper_greeter *greeter, u8 *datagram, size_t len);
};

struct hopper_greeter_port {
	u32 number;
	char name[16];
	bool is_open;
	bool is_asked;
	u32 waiting;
	u64 named_until;
	u64 next_offer;
	u64 served;
	u64 bar;
	u64 bar_until;
};

struct hopper_greeter_session {
	u64 id;
	u64 rank;
	u64 used;
	struct hopper_join_place place;
	u16 step; /* the last that was passed on */
	bool is_answered;
};

struct hopper_greeter_request {
	struct hopper_greeter_port *port; /* null where there is none */
	struct hopper_greeter_session session;
	u64 rank;
	u64 expires;
	u16 len;
	u8 body[HOPPER_JOIN_MAX_BODY];
};

/* It starts as zeros, with `ops` and `owner`. */
struct hopper_greeter {
	const struct hopper_greeter_ops *ops;
	void *owner;
	u32 unanswered; /* the owner sets it to 0 whenever the controller speaks */
	u64 next_turn;
	u64 next_seed;
	u8 seeds[2][HOPPER_JOIN_SEED_LEN];
	u32 port_count;
	u32 knocks;
	struct hopper_greeter_port ports[HOPPER_GREETER_PORTS];
	struct hopper_greeter_request waiting[HOPPER_GREETER_WAITING];
	struct hopper_greeter_session sessions[HOPPER_GREETER_SESSIONS];
	u64 spent[HOPPER_GREETER_SPENT];
};

void hopper_greeter_receive(struct hopper_greeter *greeter, const struct hopper_join_place *from, const u8 *frame,
			    size_t len, u64 now);
/* Takes the controller's message of the kind HOPPER_PASSED_BACK. */
void hopper_greeter_answer(struct hopper_greeter *greeter, const u8 *message, size_t len);
/* Sends what is due, and returns when to tick again. Call it after each frame, too. */
u64 hopper_greeter_tick(struct hopper_greeter *greeter, u64 now);

#endif
