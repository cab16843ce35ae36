// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "frame.h"
#include "siphash.h"

enum { VERSION = 1, VERSION_AT = 5, KIND_AT, SESSION_AT, STEP_AT = 15, COUNTER_AT = 17, LEN_AT = 21 };

bool hopper_join_read(struct hopper_join_header *header, const u8 *frame, size_t len)
{
	if (len < HOPPER_JOIN_HEADER_LEN || hopper_get_be(64, frame) >> 24 != HOPPER_JOIN_PROTOCOL ||
	    frame[VERSION_AT] != VERSION)
		return false;
	*header = (struct hopper_join_header){ .session = hopper_get_be(64, frame + SESSION_AT),
					       .counter = hopper_get_be(32, frame + COUNTER_AT),
					       .step = hopper_get_be(16, frame + STEP_AT),
					       .len = hopper_get_be(16, frame + LEN_AT),
					       .kind = frame[KIND_AT] };
	return header->len <= HOPPER_JOIN_MAX_BODY && header->len <= len - HOPPER_JOIN_HEADER_LEN;
}

size_t hopper_join_write(const struct hopper_join_header *header, u8 *frame)
{
	hopper_put_be(64, frame, HOPPER_JOIN_PROTOCOL << 24);
	frame[VERSION_AT] = VERSION;
	frame[KIND_AT] = header->kind;
	hopper_put_be(64, frame + SESSION_AT, header->session);
	hopper_put_be(16, frame + STEP_AT, header->step);
	hopper_put_be(32, frame + COUNTER_AT, header->counter);
	hopper_put_be(16, frame + LEN_AT, header->len);
	return HOPPER_JOIN_HEADER_LEN + header->len;
}

/* SipHash-2-4 of the session and the counter, both as little-endian bytes. */
u64 hopper_join_rank(const u8 *seed, u64 session, u32 counter)
{
	struct hopper_siphash state;

	hopper_siphash_start(&state, seed);
	hopper_siphash_absorb(&state, session);
	hopper_siphash_absorb(&state, 12ull << 56 | counter);
	state.v2 ^= 0xff;
	return hopper_siphash_squeeze(&state);
}
