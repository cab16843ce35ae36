/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The packet path of a microcontroller. One thread owns all of it, so nothing here takes a lock,
 * and nothing is allocated.
 */
#ifndef HOPPER_NODE_H
#define HOPPER_NODE_H

#include "base/board.h"
#include "base/keyring.h"

enum {
	HOPPER_LINK_MTU = 1500,
	/* With two VLAN tags. */
	HOPPER_MAX_FRAME = 22 + HOPPER_LINK_MTU,
	/* Whether the device's own stack can cut datagrams into fragments. */
	HOPPER_FRAGMENTS = HOPPER_HAS(IPV4_PIECES) || HOPPER_HAS(IPV6),
	/* Lean firmware on a stack that cannot has nothing to remember of a fragment. */
	HOPPER_KNOWS_FRAGMENTS = HOPPER_FRAGMENTS || !HOPPER_HAS(LEAN),
	/* See datagrams.h. */
	HOPPER_LONGEST_TAIL = HOPPER_HAS(IPV4_PIECES) ? 64 : 0,
	HOPPER_HEADROOM =
		HOPPER_HEADER_LEN + HOPPER_MAX_TAG + HOPPER_FRAGMENT_LEN + HOPPER_LONGEST_TAIL,
};

struct hopper_counts {
	u64 packets[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT]; /* let through by a stage */
};

struct hopper_node {
	u8 headroom[HOPPER_HEADROOM];
	union {
		struct hopper_head head;
		u8 frame[HOPPER_MAX_FRAME];
	};
	struct hopper_keyring keyring;
	struct hopper_counts counts;
	u64 unused_sequence; /* above all that have been sent */
	u64 lease_end;
	u16 instance;
	u8 mac[6];
	u8 control_turn; /* which of the two control epochs to send in */
	u8 control_heard; /* and the one of the controller's last packet */
	u8 open_datagrams; /* whose first fragment has come from the stack, but not the last */
	bool has_decrypted; /* since the start, so an ICMP error may quote a secret */
};

extern struct hopper_node hopper_node;

/*
 * Judges the `len` bytes in hopper_node.frame, and forwards them if they are for the other port.
 * Returns the length of what the device's own stack is to get, at `*plain`, or 0.
 */
size_t hopper_receive(u32 port, size_t len, const u8 **plain);
/* Sends the `len` bytes in hopper_node.frame. Returns why not, or a verdict that is no drop. */
enum hopper_verdict hopper_send(size_t len);
/*
 * Whether hopper_send() would find no flow for a packet of `len` bytes, of which hopper_node.head
 * has the start. If so it is counted, and must not be sent.
 */
bool hopper_refuse(size_t len);

/* Counts a frame, and returns whether it goes on. `flow` is null where none could be read. */
bool hopper_settle(enum hopper_verdict verdict, u8 stage, const struct hopper_flow *flow, u32 port);
/* The legacy rule that admits the untagged frame, or 0. */
u32 hopper_legacy_rule(const struct hopper_link *link, u32 port, struct hopper_origin *origin);
/* Whether an untagged packet that could be read is on the flow of an unmanaged host. */
bool hopper_is_unmanaged(struct hopper_packet *packet);
/* Names the flow of the untagged frame for an alarm. */
const struct hopper_flow *hopper_plain_flow(const struct hopper_link *link,
					    struct hopper_packet *packet);
/* What IP packets may measure, before their tags, to need no cutting. */
u32 hopper_plain_mtu(void);

/* Whether the epoch gives this flow a group's kind of seal. */
static inline bool hopper_seals_for_group(const struct hopper_epoch *epoch,
					  const struct hopper_flow *flow)
{
	return !HOPPER_HAS(LEAN) && hopper_is_sealed(epoch->params.suite) &&
	       hopper_is_to_group(&hopper_node.keyring.broadcasts, flow);
}

/* Whether the flow is to a group, in a build that leaves groups out. */
static inline bool hopper_lacks_groups(const struct hopper_flow *flow)
{
	return HOPPER_HAS(LEAN) && hopper_is_to_group(&hopper_node.keyring.broadcasts, flow);
}

static inline bool hopper_is_icmp(const struct hopper_flow *flow)
{
	return flow->protocol ==
	       (flow->family == HOPPER_IPV6 ? HOPPER_PROTO_ICMPV6 : HOPPER_PROTO_ICMP);
}

/* By words, since a small C library copies and compares a byte at a time. */
void hopper_copy(u8 *to, const u8 *from, size_t len);
/* The length is a multiple of 4. */
bool hopper_same(const void *one, const void *other, size_t len);

/* One copy of each of these inline functions of common/. */
void hopper_read_link(size_t len, struct hopper_link *link);
bool hopper_read_plain(const struct hopper_link *link, struct hopper_packet *packet);

#endif
