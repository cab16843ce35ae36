/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What an end of a link and its relay say to each other. docs/relays.md has the fields and the reasons. */
#ifndef HOPPER_RELAY_FRAME_H
#define HOPPER_RELAY_FRAME_H

#include "relay.h"
#include "links/derive.h"

enum { RELAY_VERSION = 1 };
enum relay_kind { RELAY_DIAL = 1, RELAY_ANSWER };

enum {
	RELAY_IS_PLACED = 1, /* the relay sends the end's traffic to the address that it has seen */
	RELAY_HAS_PEER = 2,
	RELAY_IS_OUTDATED = 4, /* the end has been heard with a key of a later generation */
};

/* The input from which an end's key is derived. */
struct relay_ticket {
	u8 end;
	u8 identifier[4];
	u8 generation[4];
};

struct relay_sighting {
	struct hopper_address address;
	u8 port[2];
};

/* A dial has zeros for `seen` and `flags`. It is as long as its answer, so the relay amplifies nothing. */
struct relay_frame {
	u8 mark;
	u8 version;
	u8 kind;
	struct relay_ticket ticket;
	u8 nonce[16];
	u8 cookie[16];
	struct relay_sighting seen;
	u8 flags;
	u8 mac[32];
};

static inline void relay_frame_mac(u8 *mac, const struct relay_frame *frame, const u8 *key)
{
	derive(mac, sizeof(frame->mac), key, "HOPPER relay frame", frame, offsetof(struct relay_frame, mac));
}

static inline bool relay_frame_is_authentic(const struct relay_frame *frame, enum relay_kind kind, const u8 *key)
{
	u8 mac[sizeof(frame->mac)];

	relay_frame_mac(mac, frame, key);
	return frame->mark == RELAY_MARK && frame->version == RELAY_VERSION && frame->kind == kind &&
	       !crypto_verify_32(mac, frame->mac);
}

#endif
