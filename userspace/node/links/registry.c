// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <sys/param.h>

#include "links/registry.h"

void registry_start(struct registry *registry, const u8 *secret, const struct registry_floor *floors, size_t count)
{
	memcpy(registry->secret, secret, sizeof(registry->secret));
	registry->count = MIN(count, RELAY_MAX_ENDS);
	registry->floors_have_changed = false;
	for (u32 i = 0; i < registry->count; i++) {
		registry->floors[i] = floors[i];
		randombytes_buf(registry->challenges[i], sizeof(*registry->challenges));
	}
}

/* Adds the end if it is new. Returns RELAY_MAX_ENDS if there is no room for that. */
static u32 index_of(struct registry *registry, u32 number)
{
	u32 i = 0;

	while (i < registry->count && hopper_get_be(32, registry->floors[i].number) != number)
		i++;
	if (i < registry->count || i == RELAY_MAX_ENDS)
		return i;
	registry->floors[i] = (struct registry_floor){};
	hopper_put_be(32, registry->floors[i].number, number);
	randombytes_buf(registry->challenges[i], sizeof(*registry->challenges));
	return registry->count++;
}

static void make_cookie(u8 *cookie, const u8 *challenge, const struct relay_place *place)
{
	derive(cookie, crypto_verify_16_BYTES, challenge, "HOPPER relay cookie", place, sizeof(*place));
}

static bool is_placed(struct registry *registry, u32 number, const struct relay_place *at)
{
	struct relay_place place;

	return registry->find(registry, number, &place) && !memcmp(&place, at, sizeof(place));
}

/* The dial is authentic. It moves its end only with the cookie that went to that very place, and only once. */
static enum relay_verdict take_dial(struct registry *registry, struct relay_frame *frame,
				    const struct relay_place *from)
{
	u32 number = relay_end_number(hopper_get_be(32, frame->ticket.identifier), frame->ticket.end);
	u32 index = index_of(registry, number), generation = hopper_get_be(32, frame->ticket.generation), floor;
	u8 cookie[sizeof(frame->cookie)], *challenge;
	struct relay_place peer;

	if (index == RELAY_MAX_ENDS)
		return RELAY_NO_ROOM;
	floor = hopper_get_be(32, registry->floors[index].generation);
	if (generation < floor) {
		frame->flags = RELAY_IS_OUTDATED;
		return RELAY_OLD_KEY;
	}
	challenge = registry->challenges[index];
	make_cookie(cookie, challenge, from);
	if (!crypto_verify_16(cookie, frame->cookie)) {
		if (!is_placed(registry, number, from) && registry->put(registry, number, from))
			return RELAY_NO_ROOM;
		hopper_put_be(32, registry->floors[index].generation, generation);
		registry->floors_have_changed |= generation > floor;
		randombytes_buf(challenge, sizeof(*registry->challenges));
	}
	make_cookie(frame->cookie, challenge, from);
	frame->flags = (is_placed(registry, number, from) ? RELAY_IS_PLACED : 0) |
		       (registry->find(registry, number ^ 1, &peer) ? RELAY_HAS_PEER : 0);
	return RELAY_FORWARDED;
}

enum relay_verdict registry_answer(struct registry *registry, struct relay_datagram *datagram, size_t len,
				   const struct relay_place *from)
{
	struct relay_frame *frame = &datagram->frame;
	enum relay_verdict verdict = RELAY_BAD_PROOF;
	u8 key[HOPPER_LINK_KEY_LEN];

	if (len != sizeof(*datagram) || frame->ticket.end > 1 ||
	    hopper_get_be(32, datagram->wrapping.identifier) >> 8 != hopper_get_be(32, frame->ticket.identifier))
		return verdict;
	derive(key, sizeof(key), registry->secret, "HOPPER relay key", &frame->ticket, sizeof(frame->ticket));
	if (relay_frame_is_authentic(frame, RELAY_DIAL, key)) {
		verdict = take_dial(registry, frame, from);
		frame->kind = RELAY_ANSWER;
		frame->seen.address.family = from->family;
		memcpy(frame->seen.address.bytes, from->remote, sizeof(from->remote));
		memcpy(frame->seen.port, from->port, sizeof(from->port));
		relay_frame_mac(frame->mac, frame, key);
		/* A VXLAN device drops a frame that comes from its own address, as the dial did. */
		memcpy(datagram->wrapping.macs, "\xff\xff\xff\xff\xff\xff\xfe\xff\0\0\0",
		       sizeof(datagram->wrapping.macs));
	}
	sodium_memzero(key, sizeof(key));
	return verdict;
}
