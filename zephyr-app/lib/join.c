/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* common/join/joiner.c on the ports, beside the stack. It runs on the controller's thread. */
#include "join.h"
#include "loader.h"
#include "module.h"
#include "sleep.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

enum { OFFERS = 4, TYPE_AT = 12, BODY_AT = 14 };
/* In milliseconds, between two parts of a proof of work, for the threads of lower priority. */
enum { BREATHER = 5 };

struct offer {
	struct hopper_join_place from;
	u8 bytes[HOPPER_JOIN_HEADER_LEN + HOPPER_JOIN_OFFER_LEN];
};

/* Several greeters may answer at once, while the controller has one answer under way. */
K_MSGQ_DEFINE(hopper_offers, sizeof(struct offer), OFFERS, 4);

static struct {
	struct hopper_join_place from;
	atomic_t len; /* 0 while the packet thread may fill it */
	u8 bytes[HOPPER_JOIN_MAX_FRAME];
} answer;

static struct hopper_joiner joiner;
static atomic_t listens;
static atomic_t session; /* its low half, which keeps the answers to other joiners out */
static bool runs;
static const char *failure; /* the device's own */
static u32 logged; /* the checksum of the last problem */

void hopper_join_arrives(u32 port, const u8 *sender, const u8 *frame, size_t len)
{
	struct offer offer = { .from.port = port };
	struct hopper_join_header header;

	if (!atomic_get(&listens) || !hopper_join_read(&header, frame, len)) {
		return;
	}
	memcpy(offer.from.mac, sender, sizeof(offer.from.mac));
	if (header.kind == HOPPER_JOIN_OFFER && header.len >= HOPPER_JOIN_OFFER_LEN) {
		header.len = HOPPER_JOIN_OFFER_LEN;
		memcpy(offer.bytes, frame, sizeof(offer.bytes));
		hopper_join_write(&header, offer.bytes);
		k_msgq_put(&hopper_offers, &offer, K_NO_WAIT);
	} else if (header.kind == HOPPER_JOIN_ANSWER && !atomic_get(&answer.len) &&
		   (u32)header.session == (u32)atomic_get(&session)) {
		answer.from = offer.from;
		memcpy(answer.bytes, frame, HOPPER_JOIN_HEADER_LEN + header.len);
		atomic_set(&answer.len, HOPPER_JOIN_HEADER_LEN + header.len);
	}
	hopper_follow_nudge();
}

struct departure {
	const struct hopper_join_place *to;
	const u8 *bytes;
	size_t len;
};

static void transmit(void *argument)
{
	const struct departure *departure = argument;
	const struct hopper_join_place *to = departure->to;
	u8 *frame = hopper_node.frame;

	if (to) {
		memcpy(frame, to->mac, sizeof(to->mac));
	} else {
		memset(frame, 0xff, sizeof(to->mac));
	}
	memcpy(frame + sizeof(to->mac), hopper_node.mac, sizeof(hopper_node.mac));
	hopper_put_be(16, frame + TYPE_AT, HOPPER_TYPE_JOIN);
	memcpy(frame + BODY_AT, departure->bytes, departure->len);
	for (u32 port = 0; port < HOPPER_PORTS; port++) {
		if (!to || to->port == port) {
			hopper_transmit(port, frame, BODY_AT + departure->len);
		}
	}
}

static void send_frame(struct hopper_joiner *self, const struct hopper_join_place *to,
		       const u8 *frame, size_t len)
{
	atomic_set(&session, (u32)joiner.request.session);
	hopper_between_packets(transmit, &(struct departure){ to, frame, len });
}

void hopper_join_pause(void)
{
	atomic_clear(&listens);
}

void hopper_join_stop(void)
{
	hopper_join_pause();
	if (runs) {
		hopper_joiner_stop(&joiner);
	}
	runs = false;
	failure = NULL;
	logged = 0;
}

const char *hopper_join_progress(void)
{
	return runs ? failure ?: joiner.problem ?: "under way" : failure;
}

static void start(const struct hopper_identity *identity, const struct hopper_bundle *bundle)
{
	failure = hopper_applicant_vouch();
	if (failure) {
		return;
	}
	hopper_joiner_start(&joiner, send_frame, NULL, hopper_applicant(), hopper_incoming(),
			    HOPPER_BUNDLE_ROOM);
	if (identity) {
		LOG_WRN("the controller does not answer, so the device tries to join again");
		hopper_joiner_has(&joiner, identity, &bundle->summary, bundle->settings);
	}
	runs = true;
}

/* If it is refused, the joiner rests on. Each try would cost the controller an installation. */
static void take_enrolment(void)
{
	size_t len = joiner.len;

	/* The room moves with the load, and what the joiner would wipe is then in force. */
	joiner.len = 0;
	failure = hopper_loader_take_file(len, false);
	if (!failure) {
		LOG_INF("joined");
		hopper_follow_interrupt();
		hopper_adopt();
	}
}

static void take_frames(void)
{
	size_t len = atomic_get(&answer.len);
	enum hopper_join_outcome outcome;
	struct offer offer;

	for (int i = 0; i < OFFERS && !k_msgq_get(&hopper_offers, &offer, K_NO_WAIT); i++) {
		hopper_joiner_receive(&joiner, &offer.from, offer.bytes, sizeof(offer.bytes),
				      hopper_uptime());
	}
	if (len) {
		outcome = hopper_joiner_receive(&joiner, &answer.from, answer.bytes, len,
						hopper_uptime());
		atomic_clear(&answer.len);
		if (outcome == HOPPER_JOIN_ENROLLED) {
			take_enrolment();
		}
	}
}

static void log_problem(void)
{
	const char *problem = failure ?: joiner.problem;
	u32 checksum = problem ? hopper_crc32((const u8 *)problem, strlen(problem)) : 0;

	if (problem && checksum != logged) {
		LOG_WRN("cannot join yet: %s", problem);
	}
	logged = checksum;
}

u64 hopper_join_turn(const struct hopper_identity *identity, const struct hopper_bundle *bundle)
{
	u64 next = ~0ull;

	if (!hopper_applicant() || (bundle && !bundle->summary.legacy.rates[HOPPER_RULE_JOIN])) {
		return next;
	}
	if (!runs) {
		start(identity, bundle);
	}
	if (runs) {
		take_frames();
	}
	if (runs) {
		u64 now = hopper_uptime();

		atomic_set(&listens, true);
		next = hopper_joiner_tick(&joiner, now);
		next = next > now ? next : hopper_uptime() + BREATHER;
	}
	log_problem();
	return next;
}
