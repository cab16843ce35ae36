/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The protocol's numbers and names. docs/protocol.md is the prose. */
#ifndef HOPPER_PROTOCOL_H
#define HOPPER_PROTOCOL_H

#include "numbers.h"

/* The Python package has the same. */
#define HOPPER_RELEASE "0.2.0"

enum {
	HOPPER_VERSION = 1,
	HOPPER_HEADER_LEN = 16,
	HOPPER_FRAGMENT_LEN = 8,
	HOPPER_KEY_LEN = 16,
	HOPPER_DIGEST_LEN = 32,
	HOPPER_MAX_MACS = 32,
	HOPPER_MIN_TAG = 8,
	HOPPER_MAX_TAG = 128,
	HOPPER_LIVE_EPOCHS = 2,
	HOPPER_DATA_EPOCHS = 128,
	HOPPER_MIN_MTU = 576,
};

enum {
	HOPPER_REPLY = 0x1,
	HOPPER_ANY_PORT = 0x2,
	HOPPER_ENCRYPTED = 0x4,
	HOPPER_PORT_FLAGS = HOPPER_REPLY | HOPPER_ANY_PORT, /* only TCP and UDP may have these */
	HOPPER_FLAGS = HOPPER_PORT_FLAGS | HOPPER_ENCRYPTED,
};

enum hopper_family { HOPPER_IPV4 = 1, HOPPER_IPV6 = 2, HOPPER_ETHERNET = 3 };

enum {
	HOPPER_PROTO_HOP_BY_HOP = 0,
	HOPPER_PROTO_ICMP = 1,
	HOPPER_PROTO_IGMP = 2,
	HOPPER_PROTO_TCP = 6,
	HOPPER_PROTO_UDP = 17,
	HOPPER_PROTO_ROUTING = 43,
	HOPPER_PROTO_FRAGMENT = 44,
	HOPPER_PROTO_AH = 51,
	HOPPER_PROTO_ICMPV6 = 58,
	HOPPER_PROTO_OPTIONS = 60,
	HOPPER_PROTO_VRRP = 112,
};

/* Counters are indexed by verdict in BPF maps and over netlink, so new ones go at the end. */
#define HOPPER_VERDICTS(X)              \
	X(PASSED, passed)               \
	X(UNTAGGED, untagged)           \
	X(MALFORMED, malformed)         \
	X(UNKNOWN_EPOCH, unknown_epoch) \
	X(NO_KEY, no_key)               \
	X(WRONG_PORT, wrong_port)       \
	X(BAD_TAG, bad_tag)             \
	X(REVOKED, revoked)             \
	X(REPLAY, replay)               \
	X(NO_ROOM, no_room)             \
	X(UNSOLICITED, unsolicited)     \
	X(NO_FLOW, no_flow)             \
	X(TOO_BIG, too_big)             \
	X(RATE_LIMITED, rate_limited)   \
	X(LEGACY, legacy)               \
	X(SENT, sent)                   \
	X(BAD_SEAL, bad_seal)

#define HOPPER_AS_ENUM(symbol, name) HOPPER_##symbol,
#define HOPPER_AS_NAME(symbol, name) #name,

enum hopper_verdict { HOPPER_VERDICTS(HOPPER_AS_ENUM) HOPPER_VERDICT_COUNT };

HOPPER_INLINE bool hopper_is_drop(enum hopper_verdict verdict)
{
	return verdict != HOPPER_PASSED && verdict != HOPPER_LEGACY && verdict != HOPPER_SENT;
}

/* Added to a verdict where the packet went on all the same, because of the stage or a bypass. */
enum { HOPPER_WOULD_DROP = 0x80 };

/* Zero is the strict one, so that nothing is open by omission. */
enum hopper_stage { HOPPER_ENFORCE, HOPPER_TAG, HOPPER_ACCEPT, HOPPER_OBSERVE };

#define HOPPER_STAGE_NAMES { "enforce", "tag", "accept", "observe" }

/* A bypass still tags, since the other nodes still enforce. */
HOPPER_INLINE u8 hopper_stage_now(u8 stage, bool bypassed)
{
	return bypassed && stage == HOPPER_ENFORCE ? HOPPER_TAG : stage;
}

/* As stored in bundles. Unused bytes are zero, so a flow can be hashed and compared as memory. */
struct hopper_flow {
	u8 family;
	u8 flags;
	u8 protocol;
	u8 zero;
	u8 port[2];
	u8 receiver_free; /* how many low bits of each address the keys ignore */
	u8 sender_free;
	u8 receiver[16];
	u8 sender[16];
} __attribute__((aligned(8)));

HOPPER_INLINE bool hopper_is_ethernet(u8 family)
{
	return HOPPER_HAS(ETHERNET) && family == HOPPER_ETHERNET;
}

HOPPER_INLINE u32 hopper_address_len(u8 family)
{
	return family == HOPPER_IPV4 ? 4 : family == HOPPER_IPV6 ? 16 : 6;
}

/* An IPv4 broadcast address is a group only where the policy names it. */
HOPPER_INLINE bool hopper_is_multicast(u8 family, const u8 *address)
{
	return family == HOPPER_IPV4 ? address[0] >> 4 == 0xe :
	       family == HOPPER_IPV6 ? address[0] == 0xff :
				       address[0] & 1;
}

HOPPER_INLINE bool hopper_has_ports(u8 protocol)
{
	return protocol == HOPPER_PROTO_TCP || protocol == HOPPER_PROTO_UDP;
}

HOPPER_INLINE bool hopper_is_encrypted(const struct hopper_flow *flow)
{
	return flow->flags & HOPPER_ENCRYPTED;
}

HOPPER_INLINE bool hopper_has_network(const struct hopper_flow *flow)
{
	return flow->receiver_free | flow->sender_free;
}

#endif
