/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The frames between a joiner and a greeter, from the byte after their EtherType. docs/joining.md has the layout. */
#ifndef HOPPER_JOIN_FRAME_H
#define HOPPER_JOIN_FRAME_H

#include "legacy.h"

enum hopper_join_kind { HOPPER_JOIN_ASK = 1, HOPPER_JOIN_OFFER, HOPPER_JOIN_REQUEST, HOPPER_JOIN_ANSWER };

enum {
	HOPPER_JOIN_HEADER_LEN = 23,
	HOPPER_JOIN_MAX_BODY = 1000,
	HOPPER_JOIN_MAX_FRAME = HOPPER_JOIN_HEADER_LEN + HOPPER_JOIN_MAX_BODY,
	HOPPER_JOIN_SEED_LEN = 16,
	HOPPER_JOIN_OFFER_LEN = HOPPER_JOIN_SEED_LEN + 8,
};

/* The rank of a request that shows no work. A lower one is better. */
#define HOPPER_JOIN_NO_WORK (~0ull)

struct hopper_join_header {
	u64 session;
	u32 counter;
	u16 step;
	u16 len; /* of the body, which follows the header */
	u8 kind;
};

/* A neighbour, and the platform's number for the interface that it is on. */
struct hopper_join_place {
	u32 port;
	u8 mac[6];
};

/* `len` may include padding. */
bool hopper_join_read(struct hopper_join_header *header, const u8 *frame, size_t len);
/* Returns the length of the frame with its body. */
size_t hopper_join_write(const struct hopper_join_header *header, u8 *frame);
u64 hopper_join_rank(const u8 *seed, u64 session, u32 counter);

#endif
