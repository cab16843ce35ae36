// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "joiner.h"

enum phase { RESTING, ASKING, WORKING, EXCHANGING };
enum answer { GO_ON, REFUSAL, PIECE };
enum refusal { FOR_NOW, FOR_GOOD, NEEDLESS };
enum { IDENTIFIER_AT = 2, GENERATION_AT = 10, EPOCH_AT = 14, SOURCE_AT = 18, SIGNATURE_LEN_AT = 35 };

enum {
	FINGERPRINT_LEN = HOPPER_FINGERPRINT_SIZE / 2,
	PART_LEN = 900,
	REFUSAL_AT = 2,
	PIECE_AT = 5,
	HASHES_A_TICK = 4096,
	TRIES = 6,
	/* In milliseconds. */
	OFFER_PATIENCE = 300,
	ANSWER_PATIENCE = 700,
	LONGEST_WORK = 20000,
	SHORTEST_REST = 1000,
	MOST_DOUBLINGS = 5,
	FINAL_REST = 3600000,
};

void hopper_join_fingerprint(const u8 *point, char *fingerprint)
{
	u8 digest[HOPPER_SHA512_LEN];

	hopper_sha512(point, HOPPER_POINT_LEN, digest);
	for (u32 i = 0; i < 2 * FINGERPRINT_LEN; i++)
		fingerprint[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
	fingerprint[2 * FINGERPRINT_LEN] = 0;
}

void hopper_join_vouched(const struct hopper_applicant *applicant, u8 *text)
{
	u8 *keys = text + sizeof(HOPPER_JOIN_PROLOGUE) - 1;

	memcpy(text, HOPPER_JOIN_PROLOGUE, keys - text);
	memcpy(keys, applicant->controller, HOPPER_POINT_LEN);
	memcpy(keys + HOPPER_POINT_LEN, applicant->pair.point, HOPPER_POINT_LEN);
}

static u32 random_below(u32 limit)
{
	u32 chance;

	hopper_random(&chance, sizeof(chance));
	return chance % limit;
}

static void rest(struct hopper_joiner *joiner, u64 now, u32 time, const char *problem)
{
	hopper_wipe(&joiner->noise, sizeof(joiner->noise));
	joiner->phase = RESTING;
	joiner->problem = problem;
	joiner->due = now + time - random_below(time / 5);
}

static void back_off(struct hopper_joiner *joiner, u64 now, const char *problem)
{
	rest(joiner, now, SHORTEST_REST << joiner->failures, problem);
	joiner->failures += joiner->failures < MOST_DOUBLINGS;
}

static void ask(struct hopper_joiner *joiner, u64 now)
{
	const struct hopper_join_header header = { .kind = HOPPER_JOIN_ASK };

	hopper_wipe(joiner->buffer, joiner->len);
	joiner->len = joiner->offers = 0;
	joiner->phase = ASKING;
	joiner->due = now + OFFER_PATIENCE;
	joiner->send(joiner, NULL, joiner->frame, hopper_join_write(&header, joiner->frame));
}

/* Each has the same chance, so that a greeter of another domain cannot win by being quick. */
static void take_offer(struct hopper_joiner *joiner, const struct hopper_join_place *from, const u8 *body)
{
	if (random_below(++joiner->offers))
		return;
	joiner->greeter = *from;
	memcpy(joiner->seed, body, sizeof(joiner->seed));
	joiner->bar = hopper_get_be(64, body + sizeof(joiner->seed));
}

static void begin_work(struct hopper_joiner *joiner, u64 now)
{
	joiner->request = (struct hopper_join_header){ .kind = HOPPER_JOIN_REQUEST };
	hopper_random(&joiner->request.session, sizeof(joiner->request.session));
	joiner->rank = HOPPER_JOIN_NO_WORK;
	joiner->searched = joiner->told = 0;
	joiner->was_declined = false;
	joiner->phase = WORKING;
	joiner->due = now + LONGEST_WORK;
}

/* Whether it has done enough. */
static bool work(struct hopper_joiner *joiner, u64 now)
{
	for (u32 i = 0; i < HASHES_A_TICK && joiner->rank > joiner->bar; i++, joiner->searched++) {
		u64 rank = hopper_join_rank(joiner->seed, joiner->request.session, joiner->searched);

		if (rank < joiner->rank) {
			joiner->rank = rank;
			joiner->request.counter = joiner->searched;
		}
	}
	return joiner->rank <= joiner->bar || now >= joiner->due || joiner->searched > ~0u - HASHES_A_TICK;
}

/* The body is in place. */
static void request(struct hopper_joiner *joiner, size_t len, u64 now)
{
	if (!len)
		return back_off(joiner, now, "the controller's key is no key");
	joiner->request.len = len;
	joiner->phase = EXCHANGING;
	joiner->tries = 0;
	joiner->due = now;
}

static void knock(struct hopper_joiner *joiner, u64 now)
{
	u8 ephemeral[HOPPER_SECRET_LEN], *body = joiner->frame + HOPPER_JOIN_HEADER_LEN;

	hopper_random(ephemeral, sizeof(ephemeral));
	request(joiner,
		hopper_noise_write_first(&joiner->noise, HOPPER_JOIN_PROLOGUE, joiner->applicant->controller, ephemeral,
					 body, 0),
		now);
	hopper_wipe(ephemeral, sizeof(ephemeral));
}

/* Writes the next part of the application, and returns its length. */
static size_t tell(struct hopper_joiner *joiner, u8 *part)
{
	const struct hopper_applicant *applicant = joiner->applicant;
	u32 signature_at = sizeof(joiner->start), certificates_at = signature_at + applicant->signature_len;
	size_t len = 0;

	for (u32 at = joiner->told; len < PART_LEN && at < certificates_at + applicant->certificates_len; at++)
		part[len++] = at < signature_at	   ? joiner->start[at] :
			      at < certificates_at ? applicant->signature[at - signature_at] :
						     applicant->certificates[at - certificates_at];
	joiner->told += len;
	return len;
}

static void take_step(struct hopper_joiner *joiner, u64 now)
{
	u8 *body = joiner->frame + HOPPER_JOIN_HEADER_LEN;
	u32 step = ++joiner->request.step;

	joiner->was_declined = false;
	/* The number of a message must not come round again. */
	if (!step)
		return back_off(joiner, now, "the controller's answers have no end");
	request(joiner,
		step == 1 ? hopper_noise_write_third(&joiner->noise, &joiner->applicant->pair, body,
						     tell(joiner, body + HOPPER_NOISE_THIRD_AT)) :
			    hopper_noise_write(&joiner->noise, step - 2, body, tell(joiner, body)),
		now);
}

static enum hopper_join_outcome refuse(struct hopper_joiner *joiner, u64 now, const char *problem)
{
	rest(joiner, now, FINAL_REST, problem);
	return HOPPER_JOIN_REFUSED;
}

static enum hopper_join_outcome take_refusal(struct hopper_joiner *joiner, const u8 *answer, size_t len, u64 now)
{
	len = len - REFUSAL_AT < HOPPER_MAX_REFUSAL ? len - REFUSAL_AT : HOPPER_MAX_REFUSAL;
	for (size_t i = 0; i < len; i++)
		joiner->refusal[i] = (u8)(answer[REFUSAL_AT + i] - ' ') <= '~' - ' ' ? answer[REFUSAL_AT + i] : '?';
	joiner->refusal[len] = 0;
	if (answer[1] == FOR_GOOD)
		return refuse(joiner, now, joiner->refusal);
	back_off(joiner, now, joiner->refusal);
	return answer[1] == NEEDLESS ? HOPPER_JOIN_NEEDLESS : HOPPER_JOIN_PENDING;
}

static enum hopper_join_outcome take_piece(struct hopper_joiner *joiner, const u8 *answer, size_t len, u64 now)
{
	u32 whole = hopper_get_be(32, answer + 1);

	len -= PIECE_AT;
	if (whole > joiner->room || joiner->len + len > whole)
		return refuse(joiner, now, "the enrolment is too large for this node");
	memcpy(joiner->buffer + joiner->len, answer + PIECE_AT, len);
	joiner->len += len;
	if (joiner->len < whole) {
		take_step(joiner, now);
		return HOPPER_JOIN_PENDING;
	}
	rest(joiner, now, FINAL_REST, NULL);
	return HOPPER_JOIN_ENROLLED;
}

static enum hopper_join_outcome take_answer(struct hopper_joiner *joiner, u8 *answer, size_t len, u64 now)
{
	enum hopper_join_outcome outcome = HOPPER_JOIN_PENDING;
	u32 step = joiner->request.step;

	/* Anyone can send what is not authentic, so it ends nothing, and only explains a failure afterwards. */
	if (step ? !hopper_noise_read(&joiner->noise, step - 1, answer, len) :
		   !hopper_noise_read_second(&joiner->noise, answer, len)) {
		joiner->was_declined = true;
		return outcome;
	}
	len -= HOPPER_SEAL_LEN;
	if (step && len >= REFUSAL_AT && answer[0] == REFUSAL)
		outcome = take_refusal(joiner, answer, len, now);
	else if (step && len > PIECE_AT && answer[0] == PIECE)
		outcome = take_piece(joiner, answer, len, now);
	else if (!step || (len && answer[0] == GO_ON))
		take_step(joiner, now);
	hopper_wipe(answer, len);
	return outcome;
}

enum hopper_join_outcome hopper_joiner_receive(struct hopper_joiner *joiner, const struct hopper_join_place *from,
					       u8 *frame, size_t len, u64 now)
{
	struct hopper_join_header header;

	if (!hopper_join_read(&header, frame, len))
		return HOPPER_JOIN_PENDING;
	if (joiner->phase == ASKING && header.kind == HOPPER_JOIN_OFFER && header.len >= HOPPER_JOIN_OFFER_LEN)
		take_offer(joiner, from, frame + HOPPER_JOIN_HEADER_LEN);
	if (joiner->phase != EXCHANGING || header.kind != HOPPER_JOIN_ANSWER ||
	    header.session != joiner->request.session || header.step != joiner->request.step)
		return HOPPER_JOIN_PENDING;
	return take_answer(joiner, frame + HOPPER_JOIN_HEADER_LEN, header.len, now);
}

static void repeat(struct hopper_joiner *joiner, u64 now)
{
	if (joiner->was_declined && !joiner->request.step && joiner->tries > 1) {
		back_off(joiner, now, "the greeter's controller does not have the key that this node was given");
	} else if (joiner->tries++ == TRIES) {
		/* Soon, while a busy greeter's bar still tells how much work it takes. */
		rest(joiner, now, SHORTEST_REST, "a greeter is there, but no answer comes from the controller");
	} else {
		joiner->due = now + ANSWER_PATIENCE;
		joiner->send(joiner, &joiner->greeter, joiner->frame,
			     hopper_join_write(&joiner->request, joiner->frame));
	}
}

u64 hopper_joiner_tick(struct hopper_joiner *joiner, u64 now)
{
	if (joiner->phase == WORKING) {
		if (work(joiner, now))
			knock(joiner, now);
		return now;
	}
	if (now < joiner->due)
		return joiner->due;
	if (joiner->phase == RESTING)
		ask(joiner, now);
	else if (joiner->phase == EXCHANGING)
		repeat(joiner, now);
	else if (joiner->offers)
		begin_work(joiner, now);
	else
		back_off(joiner, now, "no greeter answers");
	return joiner->phase == WORKING ? now : joiner->due;
}

void hopper_joiner_has(struct hopper_joiner *joiner, const struct hopper_identity *identity,
		       const struct hopper_summary *summary, struct hopper_records settings)
{
	const u8 *source = hopper_records_next(&settings, HOPPER_RECORD_SOURCE);

	if (!source || !summary->control_count)
		return;
	memcpy(joiner->start + IDENTIFIER_AT, identity->identifier, sizeof(identity->identifier));
	hopper_put_be(32, joiner->start + GENERATION_AT, identity->generation);
	hopper_put_be(32, joiner->start + EPOCH_AT, summary->control[summary->control_count - 1].number);
	memcpy(joiner->start + SOURCE_AT, source, sizeof(struct hopper_address));
}

void hopper_joiner_start(struct hopper_joiner *joiner, hopper_joiner_send *send, void *owner,
			 const struct hopper_applicant *applicant, u8 *buffer, size_t room)
{
	memset(joiner, 0, sizeof(*joiner));
	joiner->send = send;
	joiner->owner = owner;
	joiner->applicant = applicant;
	joiner->buffer = buffer;
	joiner->room = room;
	hopper_put_be(16, joiner->start,
		      sizeof(joiner->start) + applicant->signature_len + applicant->certificates_len);
	hopper_put_be(16, joiner->start + SIGNATURE_LEN_AT, applicant->signature_len);
}

void hopper_joiner_stop(struct hopper_joiner *joiner)
{
	if (joiner->len)
		hopper_wipe(joiner->buffer, joiner->len);
	hopper_wipe(joiner, sizeof(*joiner));
}
