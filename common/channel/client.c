// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "client.h"

enum kind { REPORT = 1, ACKNOWLEDGEMENT, PIECE, FETCH, CURRENT = 7 };

enum {
	ACKNOWLEDGEMENT_LEN = 7,
	PIECE_AT = 15,
	FETCH_LEN = 11,
	PIECE_LEN = 1024,
	OFFERED_PIECES = 8,
	WINDOW = 32,
	/* In milliseconds. */
	QUICK_RETRY = 250,
	SLOWEST_RETRY = 4000,
	PIECE_PATIENCE = 100,
	QUICK_TRIES = 4,
	TRIES_BEFORE_HELLO = 10,
	TRIES_ON_WAKING = 2,
};

/* Up to a fifth less, so that nodes which started together drift apart. */
static u32 jittered(u32 delay)
{
	u32 chance;

	hopper_random(&chance, sizeof(chance));
	return delay - chance % (delay / 5 + 1);
}

static void start_timer(struct hopper_timer *timer, u64 due)
{
	*timer = (struct hopper_timer){ .due = due, .runs = true };
}

/* If the timer is due, counts a try and sets it for the next. */
static bool fires(struct hopper_timer *timer, u64 now)
{
	u32 delay = QUICK_RETRY;

	if (!timer->runs || now < timer->due)
		return false;
	timer->tries++;
	for (u32 i = QUICK_TRIES; i < timer->tries && delay < SLOWEST_RETRY; i++)
		delay *= 2;
	timer->due = now + jittered(delay);
	return true;
}

static u64 sooner(u64 time, const struct hopper_timer *timer)
{
	return timer->runs && timer->due < time ? timer->due : time;
}

static void start_hello(struct hopper_client *client)
{
	if (client->hello.runs)
		return;
	hopper_random(client->nonce, sizeof(client->nonce));
	start_timer(&client->hello, 0);
}

static void send_hello(struct hopper_client *client)
{
	u8 datagram[HOPPER_GREETING_LEN];

	hopper_channel_hello(&client->identity, client->nonce, datagram);
	client->ops->send(client, datagram, sizeof(datagram), client->hello.tries > 1);
}

void hopper_client_send(struct hopper_client *client, u8 *datagram, size_t len)
{
	client->ops->send(client, datagram, hopper_channel_seal(&client->association, datagram, len), false);
}

static void send_report(struct hopper_client *client)
{
	u8 datagram[HOPPER_MAX_DATAGRAM], *message = datagram + HOPPER_MESSAGE_AT;
	struct hopper_report report = { .abilities = HOPPER_OUR_ABILITIES };
	size_t len;

	client->ops->report(client, &report);
	client->report_number += !client->report_is_out;
	client->report_is_out = true;
	message[0] = REPORT;
	hopper_put_be(32, message + 1, client->report_number);
	hopper_put_be(32, message + 5, client->finished);
	report.problem = client->key_problem ?: client->refusal ?: report.problem;
	len = hopper_report_write(message, &report, client->introduced ? &client->batch : NULL, client->take_poll);
	hopper_client_send(client, datagram, len);
}

void hopper_client_changed(struct hopper_client *client)
{
	client->report_is_out = client->is_current = false;
	if (client->associated && !client->rests)
		start_timer(&client->report, 0);
}

void hopper_client_add_drops(struct hopper_client *client, const struct hopper_reported_drop *drops, u32 count)
{
	if (!count || !hopper_client_takes_drops(client))
		return;
	client->batch.count = hopper_lesser(count, HOPPER_BATCH_DROPS);
	for (u32 i = 0; i < client->batch.count; i++) {
		client->batch.drops[i] = drops[i];
		client->batch.drops[i].interface[sizeof(drops->interface) - 1] = 0;
	}
	client->batch.number++;
	if (client->introduced)
		hopper_client_changed(client);
}

static void take_acknowledgement(struct hopper_client *client, const u8 *message, size_t len, u64 now)
{
	u32 seconds = hopper_get_be(16, message + 5);
	bool is_prompt = client->unanswered <= QUICK_TRIES;

	client->unanswered = 0;
	if (!client->report_is_out || hopper_get_be(32, message + 1) != client->report_number)
		return;
	client->is_current = message[0] == CURRENT;
	/* An answer that somebody has held back would turn the time back. */
	if (is_prompt && len >= ACKNOWLEDGEMENT_LEN + sizeof(u64))
		client->told_time = hopper_get_be(64, message + ACKNOWLEDGEMENT_LEN);
	/* Until now a report has carried the note, and a batch has had to wait. */
	if (client->introduced)
		client->batch.count = 0;
	client->introduced = true;
	client->report_is_out = false;
	start_timer(&client->report, client->batch.count ? now : now + jittered(1000 * (seconds ?: 1)));
}

static u32 piece_count(const struct hopper_transfer *transfer)
{
	return (transfer->len + PIECE_LEN - 1) / PIECE_LEN;
}

/* Forgets the transfer under way, and the keys that it had brought. */
static void reset_transfer(struct hopper_client *client, u32 number)
{
	if (client->transfer.len)
		hopper_wipe(client->buffer, client->transfer.len);
	client->transfer = (struct hopper_transfer){ .number = number };
}

static void finish_transfer(struct hopper_client *client, const char *refusal)
{
	client->refusal = refusal;
	client->finished = client->transfer.number;
	reset_transfer(client, client->finished);
	hopper_client_changed(client);
}

static void send_fetch(struct hopper_client *client)
{
	u8 datagram[HOPPER_MESSAGE_AT + FETCH_LEN + HOPPER_SEAL_LEN], *message = datagram + HOPPER_MESSAGE_AT;
	struct hopper_transfer *transfer = &client->transfer;
	u32 wanted = 0;

	for (u32 i = 0; i < WINDOW && transfer->first + i < piece_count(transfer); i++) {
		if (transfer->held >> i & 1)
			continue;
		wanted |= 1u << i;
		transfer->last_wanted = transfer->first + i;
	}
	message[0] = FETCH;
	hopper_put_be(32, message + 1, transfer->number);
	hopper_put_be(16, message + 5, transfer->first);
	hopper_put_be(32, message + 7, wanted);
	hopper_client_send(client, datagram, FETCH_LEN);
}

static void begin_transfer(struct hopper_client *client, u32 number, u32 len, u64 now)
{
	struct hopper_transfer *transfer = &client->transfer;

	reset_transfer(client, number);
	if (!len || len > client->room || len > HOPPER_BUNDLE_MAX)
		return finish_transfer(client, len ? "the bundle is too large for this node" : "the bundle is empty");
	if (client->reclaim_buffer)
		client->reclaim_buffer();
	client->is_current = false;
	transfer->len = len;
	transfer->last_wanted = hopper_lesser(piece_count(transfer), OFFERED_PIECES) - 1;
	start_timer(&transfer->fetch, now + PIECE_PATIENCE);
}

static void install(struct hopper_client *client, u32 trial_seconds)
{
	size_t len = client->transfer.len;
	const char *refusal = client->ops->install(client, client->buffer, &len, trial_seconds);

	if (len > client->transfer.len)
		client->transfer.len = len;
	finish_transfer(client, refusal);
}

static void take_piece(struct hopper_client *client, const u8 *message, size_t size, u64 now)
{
	u32 number = hopper_get_be(32, message + 1), len = hopper_get_be(32, message + 5);
	u32 piece = hopper_get_be(16, message + 9), at = piece * PIECE_LEN, place;
	struct hopper_transfer *transfer = &client->transfer;

	if (number > transfer->number)
		begin_transfer(client, number, len, now);
	place = piece - transfer->first;
	if (number != transfer->number || len != transfer->len || at >= len ||
	    size != hopper_lesser(len - at, PIECE_LEN) || place >= WINDOW || transfer->held >> place & 1)
		return;

	memcpy(client->buffer + at, message + PIECE_AT, size);
	for (transfer->held |= 1u << place; transfer->held & 1; transfer->held >>= 1)
		transfer->first++;
	if (transfer->first == piece_count(transfer))
		install(client, hopper_get_be(32, message + 11));
	else
		start_timer(&transfer->fetch, piece == transfer->last_wanted ? now : now + PIECE_PATIENCE);
}

static bool take_sealed(struct hopper_client *client, u8 *datagram, size_t len, u64 now)
{
	u8 *message;

	len = client->associated ? hopper_channel_open(&client->association, datagram, len) : 0;
	if (!len)
		return false;
	client->is_waking = false;
	message = datagram + HOPPER_MESSAGE_AT;
	if ((message[0] == ACKNOWLEDGEMENT || message[0] == CURRENT) && len >= ACKNOWLEDGEMENT_LEN)
		take_acknowledgement(client, message, len, now);
	else if (message[0] == PIECE && len >= PIECE_AT)
		take_piece(client, message, len - PIECE_AT, now);
	else if (message[0] == HOPPER_POLL && client->take_poll)
		client->take_poll(client, message, len);
	else if (message[0] == HOPPER_PASSED_BACK && client->pass_back)
		client->pass_back(client, message, len);
	hopper_wipe(message, len);
	return true;
}

static bool take_welcome(struct hopper_client *client, const u8 *datagram, size_t len)
{
	struct hopper_association association;
	struct hopper_identity next;
	bool failed_before = client->key_problem;

	if (!client->hello.runs ||
	    !hopper_channel_associate(&client->identity, client->nonce, datagram, len, &association, &next))
		return false;
	/* The first sealed message moves the controller to the next key, which a restart must not take from us. */
	client->key_problem = client->ops->store_key(client, &next);
	if (!client->key_problem) {
		client->identity = next;
		client->association = association;
		client->associated = true;
		client->hello.runs = client->introduced = client->is_waking = false;
		client->finished = client->unanswered = 0;
		hopper_wipe(client->nonce, sizeof(client->nonce));
		reset_transfer(client, 0);
	}
	if (!client->key_problem || !failed_before)
		hopper_client_changed(client);
	hopper_wipe(&association, sizeof(association));
	hopper_wipe(&next, sizeof(next));
	return true;
}

void hopper_client_call(struct hopper_client *client, u64 now)
{
	/* The controller is back, so a hello that has slowed down starts afresh. */
	if (client->hello.runs && client->hello.tries > QUICK_TRIES)
		start_timer(&client->hello, now);
	start_hello(client);
}

static void dissociate(struct hopper_client *client)
{
	client->associated = client->is_waking = client->report.runs = false;
	hopper_wipe(&client->association, sizeof(client->association));
	reset_transfer(client, 0);
}

void hopper_client_rest(struct hopper_client *client)
{
	/* The controller would go on with a transfer that we have given up. */
	if (client->transfer.len || client->hello.runs)
		dissociate(client);
	client->hello.runs = client->report.runs = false;
	client->rests = true;
}

void hopper_client_wake(struct hopper_client *client, u64 now)
{
	if (client->rests) {
		client->is_waking = client->associated;
		client->unanswered = 0;
	}
	client->rests = false;
	hopper_client_changed(client);
	if (!client->associated || client->hello.runs)
		hopper_client_call(client, now);
}

bool hopper_client_receive(struct hopper_client *client, u8 *datagram, size_t len, u64 now)
{
	client->told_time = 0;
	if (!hopper_channel_is_call(&client->identity, datagram, len))
		return take_welcome(client, datagram, len) || take_sealed(client, datagram, len, now);
	hopper_client_call(client, now);
	return true;
}

u64 hopper_client_tick(struct hopper_client *client, u64 now)
{
	struct hopper_timer *fetch = &client->transfer.fetch;

	/* The controller calls no sleeper when it restarts, so it may long have lost the association. */
	if (client->is_waking && client->unanswered >= TRIES_ON_WAKING && now >= client->report.due) {
		dissociate(client);
		start_hello(client);
	}
	if (fires(&client->report, now)) {
		if (client->unanswered++ >= TRIES_BEFORE_HELLO)
			start_hello(client);
		send_report(client);
	}
	if (fires(fetch, now)) {
		if (fetch->tries > TRIES_BEFORE_HELLO)
			start_hello(client);
		send_fetch(client);
	}
	if (fires(&client->hello, now))
		send_hello(client);
	return sooner(sooner(sooner(~0ull, &client->hello), &client->report), fetch);
}

void hopper_client_start(struct hopper_client *client, const struct hopper_client_ops *ops, void *owner,
			 const struct hopper_identity *identity, u8 *buffer, size_t room)
{
	memset(client, 0, sizeof(*client));
	client->ops = ops;
	client->owner = owner;
	client->buffer = buffer;
	client->room = room;
	client->identity = *identity;
	/* Or the controller could take our first batch for one that it had before we restarted. */
	hopper_random(&client->batch.number, sizeof(client->batch.number));
	start_hello(client);
}

void hopper_client_stop(struct hopper_client *client)
{
	reset_transfer(client, 0);
	hopper_wipe(client, sizeof(*client));
}
