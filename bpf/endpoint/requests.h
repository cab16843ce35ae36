/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reply state: one bit for each local port, in blocks, for this period and the last. No daemon has to clear it. When
 * the table is full, the block that was used longest ago goes.
 */
#ifndef HOPPER_ENDPOINT_REQUESTS_H
#define HOPPER_ENDPOINT_REQUESTS_H

#include "maps.h"
#include "replies.h"

enum { REQUEST_BLOCKS = 32768 };

struct block {
	u32 periods[2];
	u64 ports[2][HOPPER_BLOCK_PORTS / 64];
};

TABLE(hopper_requests, BPF_MAP_TYPE_LRU_HASH, struct hopper_reply_key, struct block, REQUEST_BLOCKS, 0);

/* From 2, so that an empty block is never of this period or the last. */
HOPPER_INLINE u32 period_now(u8 protocol)
{
	return 2 + bpf_ktime_get_coarse_ns() / ((u64)hopper_reply_seconds(protocol) * HOPPER_SECOND);
}

/* It clears only the bits that were there before, since another packet may mark one as soon as the period has turned.
 */
HOPPER_INLINE void turn_period(u32 *held, u64 *ports, u32 period)
{
	u64 stale[HOPPER_BLOCK_PORTS / 64];
	u32 old = *(volatile u32 *)held;

	if (old == period)
		return;
	HOPPER_UNROLL
	for (int i = 0; i < HOPPER_BLOCK_PORTS / 64; i++)
		stale[i] = ((volatile u64 *)ports)[i];
	if (!__sync_bool_compare_and_swap(held, old, period))
		return;
	HOPPER_UNROLL
	for (int i = 0; i < HOPPER_BLOCK_PORTS / 64; i++)
		__sync_fetch_and_and(&ports[i], ~stale[i]);
}

/* Returns 1 if it was marked already. */
static __noinline int mark_port(const struct hopper_reply_key *key, u32 port, u32 period)
{
	struct block *block = bpf_map_lookup_elem(&hopper_requests, key), empty = {};
	u64 bit = 1ull << port % 64, *ports;

	if (!block) {
		bpf_map_update_elem(&hopper_requests, key, &empty, BPF_NOEXIST);
		block = bpf_map_lookup_elem(&hopper_requests, key);
		HOPPER_NONNULL(block);
	}
	ports = block->ports[period % 2];
	turn_period(&block->periods[period % 2], ports, period);
	ports += port % HOPPER_BLOCK_PORTS / 64;
	if (*ports & bit)
		return 1;
	__sync_fetch_and_or(ports, bit);
	return 0;
}

HOPPER_INLINE u32 tick_now(void)
{
	return hopper_crowd_tick(bpf_ktime_get_coarse_ns() / HOPPER_SECOND);
}

/* See crowd.h for the requests that are `of_crowd`. */
HOPPER_OUTLINE int note_request(const struct hopper_packet *sent, const struct hopper_broadcasts *broadcasts,
				u32 of_crowd)
{
	HOPPER_NONNULL(sent);
	u32 period = period_now(sent->flow.protocol), port;
	struct hopper_reply_key key;

	hopper_key_of_request(&key, sent, broadcasts);
	if (of_crowd)
		return hopper_crowd_note(only_value(&hopper_crowd), &key, &sent->keyed, tick_now());
	port = hopper_split_port(&key);
	if (mark_port(&key, port, period) == 1)
		return 0;
	key.remote_port = HOPPER_ANY_REMOTE_PORT;
	return mark_port(&key, port, period);
}

HOPPER_INLINE bool is_marked(const struct hopper_reply_key *key, u32 port, u32 period)
{
	const struct block *block = bpf_map_lookup_elem(&hopper_requests, key);

	HOPPER_UNROLL
	for (int i = 0; block && i < 2; i++)
		if (period - block->periods[i] <= 1 && block->ports[i][port % HOPPER_BLOCK_PORTS / 64] >> port % 64 & 1)
			return true;
	return false;
}

HOPPER_OUTLINE int was_requested(const struct hopper_packet *reply)
{
	if (!reply)
		return false;
	u32 period = period_now(reply->flow.protocol), port;
	struct hopper_reply_key key;

	hopper_key_of_reply(&key, reply);
	port = hopper_split_port(&key);
	if (is_marked(&key, port, period))
		return true;
	hopper_from_anyone(&key);
	return is_marked(&key, port, period) || hopper_crowd_expects(only_value(&hopper_crowd), reply, tick_now());
}

/*
 * An isolating delegate also notes each packet that it forwards to a device, as that leaves. If NAT has given it
 * another source, no flow has the address that its answer goes to. These notes let no reply of a flow in from outside.
 */
HOPPER_INLINE void set_apart(struct hopper_reply_key *key)
{
	key->family |= 0x80;
	if (!hopper_has_ports(key->protocol))
		key->local_port = key->remote_port = 0;
}

HOPPER_OUTLINE int note_forwarded(const struct hopper_packet *packet)
{
	if (!packet || !hopper_shows_ports(packet))
		return 0;
	const struct hopper_flow *flow = &packet->flow, all = {};
	struct hopper_reply_key key;

	hopper_name_reply(&key, flow, flow->sender, flow->receiver, packet->source_port, packet->destination_port);
	set_apart(&key);
	return hopper_crowd_note(only_value(&hopper_crowd), &key, &all, tick_now());
}

HOPPER_OUTLINE int answers_forwarded(const struct hopper_packet *packet)
{
	enum { ECHO_REPLY = 0, ECHO_REPLY6 = 129 };

	if (!packet)
		return false;
	const struct hopper_flow *flow = &packet->flow;
	struct hopper_reply_key key;

	if ((flow->protocol == HOPPER_PROTO_ICMP && packet->destination_port != ECHO_REPLY) ||
	    (flow->protocol == HOPPER_PROTO_ICMPV6 && packet->destination_port != ECHO_REPLY6))
		return false;
	hopper_name_reply(&key, flow, flow->receiver, flow->sender, packet->destination_port, packet->source_port);
	set_apart(&key);
	return hopper_crowd_has(only_value(&hopper_crowd), &key, tick_now());
}

#endif
