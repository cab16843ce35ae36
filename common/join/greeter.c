// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "greeter.h"
#include "channel/client.h"

enum { SESSION_AT = 1, STEP_AT = 9, ANSWER_AT = 11, MAC_AT = 11, NAME_AT = 17, REQUEST_AT = 33 };

/* In milliseconds. */
enum { OFFER_INTERVAL = 100, NAME_LIFE = 1000, REQUEST_LIFE = 2000, BAR_LIFE = 10000, SEED_LIFE = 30000 };

_Static_assert(REQUEST_AT + HOPPER_JOIN_MAX_BODY <= HOPPER_MAX_MESSAGE, "a request must fit in one message");
_Static_assert(HOPPER_GREETER_SPENT > 3 * SEED_LIFE / HOPPER_GREETER_INTERVAL, "work must not count twice");

#define for_each_port(port, greeter)                                                                               \
	for (struct hopper_greeter_port *port = (greeter)->ports; port < (greeter)->ports + (greeter)->port_count; \
	     port++)
#define for_each_place(request, greeter)                                  \
	for (struct hopper_greeter_request *request = (greeter)->waiting; \
	     request < (greeter)->waiting + HOPPER_GREETER_WAITING; request++)

static void renew_seeds(struct hopper_greeter *greeter, u64 now)
{
	if (now < greeter->next_seed)
		return;
	if (!greeter->next_seed || now >= greeter->next_seed + SEED_LIFE)
		hopper_random(greeter->seeds[0], sizeof(greeter->seeds[0]));
	memcpy(greeter->seeds[1], greeter->seeds[0], sizeof(greeter->seeds[0]));
	hopper_random(greeter->seeds[0], sizeof(greeter->seeds[0]));
	greeter->next_seed = now + SEED_LIFE;
}

/* Null if joiners are not let in there. */
static struct hopper_greeter_port *port_of(struct hopper_greeter *greeter, u32 number, u64 now)
{
	struct hopper_greeter_port *found = NULL, *idle = NULL;

	for_each_port(port, greeter) {
		if (port->number == number)
			found = port;
		else if (!port->waiting && now >= port->named_until + BAR_LIFE)
			idle = port;
	}
	if (!found) {
		if (!idle && greeter->port_count == HOPPER_GREETER_PORTS)
			return NULL;
		found = idle ?: &greeter->ports[greeter->port_count++];
		*found = (struct hopper_greeter_port){ .number = number };
	}
	if (now >= found->named_until) {
		found->named_until = now + NAME_LIFE;
		found->is_open = greeter->ops->name(greeter, number, found->name);
	}
	return found->is_open ? found : NULL;
}

static struct hopper_greeter_session *session_of(struct hopper_greeter *greeter, u64 id)
{
	for (u32 i = 0; i < HOPPER_GREETER_SESSIONS; i++)
		if (greeter->sessions[i].id == id)
			return &greeter->sessions[i];
	return NULL;
}

static struct hopper_greeter_session *idlest_session(struct hopper_greeter *greeter)
{
	struct hopper_greeter_session *found = greeter->sessions;

	for (u32 i = 0; i < HOPPER_GREETER_SESSIONS; i++)
		if (greeter->sessions[i].used < found->used)
			found = &greeter->sessions[i];
	return found;
}

static bool is_spent(const struct hopper_greeter *greeter, u64 rank)
{
	for (u32 i = 0; i < HOPPER_GREETER_SPENT; i++)
		if (greeter->spent[i] == rank)
			return true;
	return false;
}

static void release(struct hopper_greeter_request *request)
{
	if (request->port)
		request->port->waiting--;
	request->port = NULL;
}

/* A free place, or else that of the worst request of the busiest port. Null if this one would be that request. */
static struct hopper_greeter_request *place_for(struct hopper_greeter *greeter, const struct hopper_greeter_port *port,
						u64 id, u64 rank)
{
	struct hopper_greeter_request *free = NULL, *worst = NULL;
	u32 most = port->waiting + 1;

	for_each_place(request, greeter) {
		u32 crowd;

		if (!request->port) {
			free = request;
			continue;
		}
		if (request->session.id == id)
			return NULL;
		crowd = request->port->waiting + (request->port == port);
		if (crowd > most || (crowd == most && request->rank > rank)) {
			worst = request;
			most = crowd;
			rank = request->rank;
		}
	}
	return free ?: worst;
}

static void take_request(struct hopper_greeter *greeter, struct hopper_greeter_port *port,
			 const struct hopper_join_place *from, const struct hopper_join_header *header, const u8 *body,
			 u64 now)
{
	const struct hopper_greeter_session *known = session_of(greeter, header->session);
	struct hopper_greeter_session session = { .id = header->session, .place = *from, .step = header->step };
	struct hopper_greeter_request *request;
	u64 rank;

	if (known) {
		bool is_next = known->is_answered && header->step == known->step + 1;

		if (known->place.port != from->port || memcmp(known->place.mac, from->mac, sizeof(from->mac)) ||
		    !(is_next || header->step == known->step))
			return;
		session.rank = known->rank;
		/* Work pays for each step once. */
		rank = is_next ? known->rank : HOPPER_JOIN_NO_WORK;
	} else if (!header->step) {
		rank = hopper_join_rank(greeter->seeds[0], header->session, header->counter);
		session.rank = hopper_join_rank(greeter->seeds[1], header->session, header->counter);
		rank = session.rank = rank < session.rank ? rank : session.rank;
	} else {
		return;
	}
	request = place_for(greeter, port, header->session, rank);
	if (!request || (!known && is_spent(greeter, rank)))
		return;
	release(request);
	request->port = port;
	request->session = session;
	request->rank = rank;
	request->expires = now + REQUEST_LIFE;
	request->len = header->len;
	memcpy(request->body, body, header->len);
	port->waiting++;
}

void hopper_greeter_receive(struct hopper_greeter *greeter, const struct hopper_join_place *from, const u8 *frame,
			    size_t len, u64 now)
{
	struct hopper_greeter_port *port;
	struct hopper_join_header header;

	/* An answer to a group's address would reach the whole link. */
	if (!hopper_join_read(&header, frame, len) || from->mac[0] & 1 || !(port = port_of(greeter, from->port, now)))
		return;
	renew_seeds(greeter, now);
	if (header.kind == HOPPER_JOIN_ASK)
		port->is_asked = true;
	else if (header.kind == HOPPER_JOIN_REQUEST && header.session && header.len)
		take_request(greeter, port, from, &header, frame + HOPPER_JOIN_HEADER_LEN, now);
}

void hopper_greeter_answer(struct hopper_greeter *greeter, const u8 *message, size_t len)
{
	struct hopper_join_header header = { .kind = HOPPER_JOIN_ANSWER, .len = len - ANSWER_AT };
	struct hopper_greeter_session *session;
	u8 frame[HOPPER_JOIN_MAX_FRAME];

	if (len < ANSWER_AT || len > ANSWER_AT + HOPPER_JOIN_MAX_BODY)
		return;
	header.session = hopper_get_be(64, message + SESSION_AT);
	header.step = hopper_get_be(16, message + STEP_AT);
	session = header.session ? session_of(greeter, header.session) : NULL;
	if (!session || session->step != header.step)
		return;
	session->is_answered |= header.len != 0;
	memcpy(frame + HOPPER_JOIN_HEADER_LEN, message + ANSWER_AT, header.len);
	greeter->ops->send(greeter, &session->place, frame, hopper_join_write(&header, frame));
}

/* One broadcast answers all who have asked, so no flood of askers keeps it from any of them. */
static void offer(struct hopper_greeter *greeter, struct hopper_greeter_port *port, u64 now)
{
	const struct hopper_join_header header = { .kind = HOPPER_JOIN_OFFER, .len = HOPPER_JOIN_OFFER_LEN };
	const struct hopper_join_place everyone = { port->number, { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
	u8 frame[HOPPER_JOIN_HEADER_LEN + HOPPER_JOIN_OFFER_LEN], *body = frame + HOPPER_JOIN_HEADER_LEN;

	memcpy(body, greeter->seeds[0], HOPPER_JOIN_SEED_LEN);
	hopper_put_be(64, body + HOPPER_JOIN_SEED_LEN, now < port->bar_until ? port->bar : HOPPER_JOIN_NO_WORK);
	port->is_asked = false;
	port->next_offer = now + OFFER_INTERVAL;
	greeter->ops->send(greeter, &everyone, frame, hopper_join_write(&header, frame));
}

/* The best request of the port that has waited longest for its turn. */
static struct hopper_greeter_request *next_request(struct hopper_greeter *greeter, u64 now)
{
	struct hopper_greeter_request *best = NULL;

	for_each_place(request, greeter) {
		if (now >= request->expires)
			release(request);
		if (request->port && (!best || request->port->served < best->port->served ||
				      (request->port == best->port && request->rank < best->rank)))
			best = request;
	}
	return best;
}

static void pass_on(struct hopper_greeter *greeter, struct hopper_greeter_request *request, u64 now)
{
	struct hopper_greeter_session *session = session_of(greeter, request->session.id);
	u8 datagram[HOPPER_MAX_DATAGRAM], *message = datagram + HOPPER_MESSAGE_AT;
	struct hopper_greeter_port *port = request->port;

	if (!session) {
		greeter->spent[greeter->knocks++ % HOPPER_GREETER_SPENT] = request->session.rank;
		session = idlest_session(greeter);
	}
	if (session->id != request->session.id || session->step != request->session.step)
		*session = request->session;
	release(request);
	session->used = port->served = now;
	if (port->waiting) {
		port->bar = request->rank / 2;
		port->bar_until = now + BAR_LIFE;
	}
	greeter->unanswered++;
	greeter->next_turn = now + HOPPER_GREETER_INTERVAL;
	message[0] = HOPPER_PASSED_ON;
	hopper_put_be(64, message + SESSION_AT, session->id);
	hopper_put_be(16, message + STEP_AT, session->step);
	memcpy(message + MAC_AT, session->place.mac, sizeof(session->place.mac));
	memcpy(message + NAME_AT, port->name, sizeof(port->name));
	memcpy(message + REQUEST_AT, request->body, request->len);
	greeter->ops->pass_on(greeter, datagram, REQUEST_AT + request->len);
}

u64 hopper_greeter_tick(struct hopper_greeter *greeter, u64 now)
{
	struct hopper_greeter_request *request;
	u64 next = ~0ull;

	if (greeter->unanswered >= HOPPER_GREETER_UNANSWERED)
		return next;
	if (now >= greeter->next_turn && (request = next_request(greeter, now)))
		pass_on(greeter, request, now);
	for_each_port(port, greeter) {
		if (port->is_asked && now >= port->next_offer)
			offer(greeter, port, now);
		if (port->is_asked && port->next_offer < next)
			next = port->next_offer;
		if (port->waiting && greeter->next_turn < next)
			next = greeter->next_turn;
	}
	return next;
}
