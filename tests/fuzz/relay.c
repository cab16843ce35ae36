// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two ends and their relay, with a stranger who reads, copies, races and forges. No end may be placed at his address.
 */
#include "fuzz.h"
#include "links/dialler.h"
#include "links/registry.h"

enum { LINK = 7, STRANGER = 255, KEPT = 8, STEP = 250, STEPS_TO_COME_BACK = 14 };
enum action { WAIT, RACE, MOVE, REPLAY, FORGE_DIAL, FORGE_ANSWER, RESTART, ACTIONS };

static const u8 secret[HOPPER_LINK_KEY_LEN] = { 1 };
static struct registry registry;
static struct relay_place placed[2], actual[2];
static struct dialler ends[2];
static struct relay_datagram recorded[KEPT];
static u64 now, dials;

static struct relay_place place_at(u8 host)
{
	return (struct relay_place){ .remote = { 192, 0, 2, host }, .family = HOPPER_IPV4 };
}

static bool find(struct registry *, u32 number, struct relay_place *place)
{
	assert(number >> 1 == LINK);
	*place = placed[number & 1];
	return place->family;
}

static int put(struct registry *, u32 number, const struct relay_place *place)
{
	assert(number >> 1 == LINK && !memcmp(place, &actual[number & 1], sizeof(*place)));
	placed[number & 1] = *place;
	return 0;
}

/* Both ends get the answer, wherever the dial came from. */
static void deliver(struct relay_datagram datagram, size_t len, struct relay_place from)
{
	if (registry_answer(&registry, &datagram, len, &from) == RELAY_FORWARDED)
		for (int end = 0; end < 2; end++)
			dialler_receive(&ends[end], &datagram.frame, now);
}

static void step(bool is_raced)
{
	now += STEP;
	for (int end = 0; end < 2; end++) {
		struct relay_datagram dial = { .wrapping.identifier = { 0, 0, LINK } };

		if (!dialler_tick(&ends[end], now, &dial.frame))
			continue;
		recorded[dials++ % KEPT] = dial;
		if (is_raced)
			deliver(dial, sizeof(dial), place_at(STRANGER));
		deliver(dial, sizeof(dial), actual[end]);
		assert(!dialler_has_rival(&ends[end], now));
	}
}

static void come_back(void)
{
	for (int i = 0; i < STEPS_TO_COME_BACK; i++)
		step(false);
	assert(!memcmp(placed, actual, sizeof(placed)));
}

static void begin(void)
{
	registry.find = find;
	registry.put = put;
	registry_start(&registry, secret, NULL, 0);
	dials = 0;
	for (u8 end = 0; end < 2; end++) {
		struct relay_ticket ticket = { end, { 0, 0, 0, LINK }, { 0, 0, 0, 1 } };

		ends[end] = (struct dialler){ .has_key = true, .dial.ticket = ticket };
		derive(ends[end].key, sizeof(ends[end].key), secret, "HOPPER relay key", &ticket, sizeof(ticket));
		dialler_start(&ends[end], now);
		placed[end] = (struct relay_place){};
		actual[end] = place_at(end);
	}
	come_back();
}

/* With these bytes laid over it. */
static struct relay_datagram changed(struct relay_datagram datagram, struct input *input)
{
	struct input change = take_part(input);

	for (size_t i = 0; i < change.len && i < sizeof(datagram); i++)
		((u8 *)&datagram)[i] ^= change.bytes[i];
	return datagram;
}

/* The end dials, and this is the answer that it is waiting for. */
static struct relay_datagram awaited_by(u8 end)
{
	struct relay_datagram datagram = { .wrapping.identifier = { 0, 0, LINK } };

	while (!dialler_tick(&ends[end], now, &datagram.frame))
		now += STEP;
	assert(registry_answer(&registry, &datagram, sizeof(datagram), &actual[end]) == RELAY_FORWARDED);
	return datagram;
}

static void forge_answers(u8 end, struct input *input)
{
	struct relay_datagram earlier = awaited_by(end), answer, forged;

	assert(dialler_receive(&ends[end], &earlier.frame, now));
	answer = awaited_by(end);
	forged = changed(answer, input);
	assert(!dialler_receive(&ends[end], &earlier.frame, now));
	assert(dialler_receive(&ends[end], &forged.frame, now) ==
	       !memcmp(&forged.frame, &answer.frame, sizeof(answer.frame)));
	dialler_receive(&ends[end], &answer.frame, now);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	struct input input = { bytes, len };
	struct relay_datagram forged;

	memset(recorded, 0, sizeof(recorded));
	begin();
	while (input.len) {
		u8 byte = take_byte(&input), action = byte % ACTIONS, end = byte >> 7;

		if (action == WAIT || action == RACE) {
			step(action == RACE);
		} else if (action == MOVE) {
			actual[end] = place_at(take_byte(&input) % STRANGER);
			come_back();
		} else if (action == REPLAY) {
			/* From anywhere at all, which includes the places that the ends have left. */
			forged = recorded[take_byte(&input) % KEPT];
			registry_answer(&registry, &forged, sizeof(forged),
					(struct relay_place[]){ place_at(take_byte(&input)) });
		} else if (action == FORGE_DIAL) {
			forged = recorded[take_byte(&input) % KEPT];
			deliver(changed(forged, &input), sizeof(forged) - end, place_at(STRANGER));
		} else if (action == FORGE_ANSWER) {
			forge_answers(end, &input);
		} else {
			registry_start(&registry, secret, registry.floors, registry.count);
		}
	}
	come_back();
	return 0;
}
