/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A node's conversation with the controller, as docs/channel.md gives it. All its state is in struct hopper_client.
 * `now` is in milliseconds, on any clock that does not go back.
 */
#ifndef HOPPER_CLIENT_H
#define HOPPER_CLIENT_H

#include "report.h"

/* The kinds of message that counts.h has. */
enum { HOPPER_POLL = 5, HOPPER_COUNTS };
/* Those of a greeter. */
enum { HOPPER_PASSED_ON = 32, HOPPER_PASSED_BACK };

struct hopper_client;

/* Those that return text return null on success. The text must last until that function is called again. */
struct hopper_client_ops {
	/* `hello_retry` marks a hello that repeats an unanswered one, and should try the other control epoch. */
	void (*send)(struct hopper_client *client, const u8 *datagram, size_t len, bool hello_retry);
	/* Succeeds only once the key would outlast a power cut. */
	const char *(*store_key)(struct hopper_client *client, const struct hopper_identity *next);
	/* The bundle lies in the client's buffer, and may grow there. The client wipes `*len` bytes afterwards. */
	const char *(*install)(struct hopper_client *client, u8 *bundle, size_t *len, u32 trial_seconds);
	/* Fills in the rest of a report, each time that one is sent. */
	void (*report)(struct hopper_client *client, struct hopper_report *report);
};

struct hopper_timer {
	u64 due;
	u32 tries;
	bool runs;
};

struct hopper_transfer {
	u32 number;
	u32 len; /* 0 once it is finished */
	u32 first; /* the first piece that is missing */
	u32 held; /* which of the 32 from there have come */
	u32 last_wanted;
	struct hopper_timer fetch;
};

struct hopper_client {
	const struct hopper_client_ops *ops;
	void *owner;
	/* A node that counts its flows' packets sets this when it fills in a report, and is then polled. */
	void (*take_poll)(struct hopper_client *client, const u8 *message, size_t len);
	/* A greeter sets this, for messages of the kind HOPPER_PASSED_BACK. */
	void (*pass_back)(struct hopper_client *client, const u8 *message, size_t len);
	/* A node that lends the buffer out between transfers sets this, to take it back before the first piece. */
	void (*reclaim_buffer)(void);
	u8 *buffer;
	size_t room;

	struct hopper_identity identity;
	struct hopper_association association;
	u8 nonce[HOPPER_NONCE_LEN];
	struct hopper_timer hello;
	const char *key_problem;
	bool associated;

	struct hopper_transfer transfer;
	u32 finished;
	const char *refusal;

	struct hopper_timer report;
	u32 report_number;
	u32 unanswered;
	bool report_is_out; /* report_number has been sent, and not acknowledged */
	bool introduced; /* a report of this association has been acknowledged */
	bool is_current; /* the controller has said so, in answer to the last report */
	bool rests;
	bool is_waking; /* no message has come since it rested */
	u64 told_time; /* the controller's, if the datagram that was last received gave it, or else 0 */

	struct hopper_drop_batch batch;
};

/* Bundles of up to `room` bytes are put together in `buffer`. The first tick sends a hello. */
void hopper_client_start(struct hopper_client *client, const struct hopper_client_ops *ops, void *owner,
			 const struct hopper_identity *identity, u8 *buffer, size_t room);
/* Wipes it. */
void hopper_client_stop(struct hopper_client *client);
/* Sends what is due, and returns when to tick again. Call it after each of the functions below, too. */
u64 hopper_client_tick(struct hopper_client *client, u64 now);
/* Takes a datagram from the controller, and overwrites it. Returns whether it was authentic. */
bool hopper_client_receive(struct hopper_client *client, u8 *datagram, size_t len, u64 now);
/* Seals and sends the `len` bytes at HOPPER_MESSAGE_AT of a datagram, which has room for the seal. */
void hopper_client_send(struct hopper_client *client, u8 *datagram, size_t len);
/* Starts a new association, as a call from the controller does. */
void hopper_client_call(struct hopper_client *client, u64 now);
/* Stops all that it would send, until hopper_client_wake(). Give it no datagram meanwhile. */
void hopper_client_rest(struct hopper_client *client);
/* Reports now, or associates first. `is_current` is false until the controller has answered that. */
void hopper_client_wake(struct hopper_client *client, u64 now);
/* What the node would report has changed. */
void hopper_client_changed(struct hopper_client *client);
/* Reports up to HOPPER_BATCH_DROPS drops, if hopper_client_takes_drops(). */
void hopper_client_add_drops(struct hopper_client *client, const struct hopper_reported_drop *drops, u32 count);

/* False while the last batch awaits its acknowledgement. */
HOPPER_INLINE bool hopper_client_takes_drops(const struct hopper_client *client)
{
	return !client->batch.count;
}

#endif
