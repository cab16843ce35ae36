// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Frames to a joiner and to a greeter, the controller's messages to the greeter, and its authentic answers. */
#include "channel/client.h"
#include "fuzz.h"
#include "join/greeter.h"
#include "join/joiner.h"

enum action { WAIT, TO_JOINER, TO_GREETER, PASSED_BACK, AUTHENTIC, ACTIONS };
enum { ROOM = 1500, EXCHANGING = 3 };

static struct hopper_greeter greeter;
static u64 now, last_passed;

static void check_frame(const u8 *frame, size_t len)
{
	struct hopper_join_header header;

	assert(len <= HOPPER_JOIN_MAX_FRAME && hopper_join_read(&header, frame, len));
}

static void joiner_sends(struct hopper_joiner *joiner, const struct hopper_join_place *to, const u8 *frame, size_t len)
{
	(void)joiner, (void)to;
	check_frame(frame, len);
}

static bool name(struct hopper_greeter *self, u32 port, char *text)
{
	(void)self, (void)text;
	return port % 4;
}

static void greeter_sends(struct hopper_greeter *self, const struct hopper_join_place *to, const u8 *frame, size_t len)
{
	(void)self;
	assert(to->port % 4);
	check_frame(frame, len);
}

static void pass_on(struct hopper_greeter *self, u8 *datagram, size_t len)
{
	(void)self;
	assert(len <= HOPPER_MAX_MESSAGE && datagram[HOPPER_MESSAGE_AT] == HOPPER_PASSED_ON);
	assert(now >= last_passed + HOPPER_GREETER_INTERVAL);
	last_passed = now;
}

static const struct hopper_greeter_ops ops = { name, greeter_sends, pass_on };

/* No fuzzer finds a session or its keys, so this takes them from the joiner, and leaps over the handshake. */
static void answer(struct hopper_joiner *joiner, struct input text)
{
	struct hopper_join_header header = joiner->request;
	u8 frame[HOPPER_JOIN_MAX_FRAME], *body = frame + HOPPER_JOIN_HEADER_LEN;
	struct hopper_noise controller = joiner->noise;

	if (joiner->phase != EXCHANGING || text.len + HOPPER_SEAL_LEN > HOPPER_JOIN_MAX_BODY)
		return;
	header.step = joiner->request.step = header.step ?: 1;
	header.kind = HOPPER_JOIN_ANSWER;
	memcpy(controller.up, controller.down, sizeof(controller.up));
	memcpy(body, text.bytes, text.len);
	header.len = hopper_noise_write(&controller, header.step - 1, body, text.len);
	hopper_joiner_receive(joiner, &joiner->greeter, frame, hopper_join_write(&header, frame), now);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	static const u8 credential[2000];
	static const struct hopper_applicant applicant = { .controller = { 9 },
							   .signature = credential,
							   .certificates = credential,
							   .signature_len = 64,
							   .certificates_len = sizeof(credential) };
	struct input input = { bytes, len };
	struct hopper_joiner joiner;
	u8 *buffer = malloc(ROOM);

	now = 1000;
	last_passed = 0;
	greeter = (struct hopper_greeter){ .ops = &ops };
	hopper_joiner_start(&joiner, joiner_sends, NULL, &applicant, buffer, ROOM);
	for (int i = 0; input.len && i < 100; i++) {
		u8 action = take_byte(&input) % ACTIONS, number = take_byte(&input);
		const struct hopper_join_place from = { number % 8, { number / 8 } };
		struct input part = take_part(&input);
		u8 *copy = copy_of(part, 0);

		hopper_joiner_tick(&joiner, now);
		hopper_greeter_tick(&greeter, now);
		if (action == WAIT)
			now += number * number;
		else if (action == TO_JOINER)
			assert(hopper_joiner_receive(&joiner, &from, copy, part.len, now) == HOPPER_JOIN_PENDING);
		else if (action == TO_GREETER)
			hopper_greeter_receive(&greeter, &from, copy, part.len, now);
		else if (action == PASSED_BACK)
			hopper_greeter_answer(&greeter, copy, part.len);
		else
			answer(&joiner, part);
		assert(joiner.len <= ROOM && (!joiner.problem || strlen(joiner.problem) <= HOPPER_MAX_REFUSAL));
		free(copy);
	}
	hopper_joiner_stop(&joiner);
	free(buffer);
	return 0;
}
