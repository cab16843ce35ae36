/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a relay's BPF program shares with hopperd and hopperctl. docs/relays.md has the design. */
#ifndef HOPPER_RELAY_H
#define HOPPER_RELAY_H

#include "bundle.h"

enum {
	RELAY_MAX_ENDS = 4096,
	RELAY_ETHERTYPE = 0x88b6,
	/* The first byte of a frame for the relay itself. A key frame has the same EtherType, and starts with 1. */
	RELAY_MARK = 0x80,
	RELAY_VXLAN_FLAGS = 0x08000000,
};

/* What follows the UDP header. */
struct relay_wrapping {
	u8 flags[4];
	u8 identifier[4]; /* shifted left by 8 bits */
	u8 macs[12];
	u8 type[2];
};

/* Where an end's packets come from, and where they arrive. It has no padding, and so can be compared whole. */
struct relay_place {
	u8 remote[16];
	u8 local[16];
	u32 ifindex;
	u8 port[2];
	u8 family;
	u8 zero;
};

/* The map of ends has these, under relay_end_number(). */
struct relay_end {
	struct relay_place place;
	u64 heard_at; /* nanoseconds after boot */
	u64 forwarded; /* frames from this place */
};

/* The program counts those before RELAY_BAD_PROOF, and hopperd the others. */
enum relay_verdict {
	RELAY_FORWARDED,
	RELAY_MALFORMED,
	RELAY_TOO_BIG,
	RELAY_UNKNOWN_SENDER,
	RELAY_NO_PEER,
	RELAY_MERGED,
	RELAY_BAD_PROOF,
	RELAY_OLD_KEY,
	RELAY_NO_ROOM,
	RELAY_VERDICTS,
};

#define RELAY_VERDICT_NAMES                                                       \
	{                                                                         \
		"forwarded", "malformed", "too_big", "unknown_sender", "no_peer", \
		"merged",    "bad_proof", "old_key", "no_room"                    \
	}

HOPPER_INLINE u32 relay_end_number(u32 identifier, u32 end)
{
	return identifier << 1 | end;
}

#endif
