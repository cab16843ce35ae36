/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a node remembers of a request so that its replies may come in, and for how long. The tables are each node's own.
 */
#ifndef HOPPER_REPLIES_H
#define HOPPER_REPLIES_H

#include "packet.h"

enum {
	HOPPER_UDP_REPLY_SECONDS = 120,
	HOPPER_TCP_REPLY_SECONDS = 24 * 3600,
	HOPPER_ANY_REMOTE_PORT = 1 << 16,
	/* Linux keeps one bit for each local port, in blocks. */
	HOPPER_BLOCK_PORTS = 256,
};

struct hopper_reply_key {
	u8 local[16];
	u8 remote[16]; /* zeros for whoever answers for a group */
	u32 remote_port;
	u16 local_port;
	u8 family;
	u8 protocol;
} __attribute__((aligned(8)));

/* At least this long after the last request. */
HOPPER_INLINE u32 hopper_reply_seconds(u8 protocol)
{
	return protocol == HOPPER_PROTO_TCP ? HOPPER_TCP_REPLY_SECONDS : HOPPER_UDP_REPLY_SECONDS;
}

HOPPER_INLINE void hopper_name_reply(struct hopper_reply_key *key, const struct hopper_flow *flow, const u8 *local,
				     const u8 *remote, u16 local_port, u32 remote_port)
{
	hopper_copy16(key->local, local);
	hopper_copy16(key->remote, remote);
	key->remote_port = remote_port;
	key->local_port = local_port;
	key->family = flow->family;
	key->protocol = flow->protocol;
}

HOPPER_INLINE void hopper_from_anyone(struct hopper_reply_key *key)
{
	memset(key->remote, 0, sizeof(key->remote));
}

HOPPER_INLINE void hopper_key_of_request(struct hopper_reply_key *key, const struct hopper_packet *sent,
					 const struct hopper_broadcasts *broadcasts)
{
	const struct hopper_flow *flow = &sent->flow;

	hopper_name_reply(key, flow, flow->sender, flow->receiver, sent->source_port, sent->destination_port);
	if (hopper_is_to_group(broadcasts, flow))
		hopper_from_anyone(key);
}

/* A reply is solicited if a request has this key, or has it after hopper_from_anyone(). */
HOPPER_INLINE void hopper_key_of_reply(struct hopper_reply_key *key, const struct hopper_packet *reply)
{
	const struct hopper_flow *flow = &reply->flow;

	hopper_name_reply(key, flow, flow->receiver, flow->sender, reply->destination_port,
			  flow->flags & HOPPER_ANY_PORT ? HOPPER_ANY_REMOTE_PORT : reply->source_port);
}

/* Makes it the key of its block, and returns its bit there. */
HOPPER_INLINE u32 hopper_split_port(struct hopper_reply_key *key)
{
	u32 bit = key->local_port % HOPPER_BLOCK_PORTS;

	key->local_port /= HOPPER_BLOCK_PORTS;
	return bit;
}

#endif
