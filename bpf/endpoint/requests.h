/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reply state: one bit for each local port, in blocks, for this period and the last. No daemon has to clear it. When
 * the table is full, the block that was used longest ago goes.
 */
#ifndef HOPPER_ENDPOINT_REQUESTS_H
#define HOPPER_ENDPOINT_REQUESTS_H

#include "maps.h"

enum { BLOCK_PORTS = 256, ANY_REMOTE_PORT = 1 << 16, REQUEST_BLOCKS = 32768 };

struct block_key {
	u8 local[16];
	u8 remote[16]; /* zeros for whoever answers for a group */
	u32 remote_port;
	u16 first_local_port;
	u8 family;
	u8 protocol;
} __attribute__((aligned(8)));

struct block {
	u32 periods[2];
	u64 ports[2][BLOCK_PORTS / 64];
};

TABLE(hopper_requests, BPF_MAP_TYPE_LRU_HASH, struct block_key, struct block, REQUEST_BLOCKS, 0);

/* From 2, so that an empty block is never of this period or the last. */
HOPPER_INLINE u32 period_now(u8 protocol)
{
	return 2 + bpf_ktime_get_coarse_ns() / ((protocol == HOPPER_PROTO_TCP ? 24 * 3600ull : 120ull) * HOPPER_SECOND);
}

HOPPER_INLINE void name_block(struct block_key *key, const struct hopper_flow *flow, const u8 *local, const u8 *remote,
			      u16 local_port, u32 remote_port)
{
	*key = (struct block_key){ .remote_port = remote_port,
				   .first_local_port = local_port / BLOCK_PORTS,
				   .family = flow->family,
				   .protocol = flow->protocol };
	hopper_copy16(key->local, local);
	hopper_copy16(key->remote, remote);
}

/* Returns 1 if it was marked already. */
static __noinline int mark_port(const struct block_key *key, u32 port, u32 period)
{
	struct block *block = bpf_map_lookup_elem(&hopper_requests, key), empty = {};
	u64 bit = 1ull << port % 64, *ports;

	if (!block) {
		bpf_map_update_elem(&hopper_requests, key, &empty, BPF_NOEXIST);
		block = bpf_map_lookup_elem(&hopper_requests, key);
		HOPPER_NONNULL(block);
	}
	ports = block->ports[period % 2];
	if (block->periods[period % 2] != period) {
		memset(ports, 0, sizeof(block->ports[0]));
		block->periods[period % 2] = period;
	}
	ports += port % BLOCK_PORTS / 64;
	if (*ports & bit)
		return 1;
	__sync_fetch_and_or(ports, bit);
	return 0;
}

HOPPER_OUTLINE int note_request(const struct hopper_packet *sent, u32 to_group)
{
	HOPPER_NONNULL(sent);
	const struct hopper_flow *flow = &sent->flow;
	u32 period = period_now(flow->protocol);
	struct block_key key;

	name_block(&key, flow, flow->sender, flow->receiver, sent->source_port, sent->destination_port);
	if (to_group)
		memset(key.remote, 0, sizeof(key.remote));
	if (mark_port(&key, sent->source_port, period) == 1)
		return 0;
	key.remote_port = ANY_REMOTE_PORT;
	return mark_port(&key, sent->source_port, period);
}

HOPPER_INLINE bool is_marked(const struct block_key *key, u32 port, u32 period)
{
	const struct block *block = bpf_map_lookup_elem(&hopper_requests, key);

	HOPPER_UNROLL
	for (int i = 0; block && i < 2; i++)
		if (period - block->periods[i] <= 1 && block->ports[i][port % BLOCK_PORTS / 64] >> port % 64 & 1)
			return true;
	return false;
}

HOPPER_OUTLINE int was_requested(const struct hopper_packet *reply)
{
	if (!reply)
		return false;
	const struct hopper_flow *flow = &reply->flow;
	u32 period = period_now(flow->protocol);
	struct block_key key;

	name_block(&key, flow, flow->receiver, flow->sender, reply->destination_port,
		   flow->flags & HOPPER_ANY_PORT ? ANY_REMOTE_PORT : reply->source_port);
	if (is_marked(&key, reply->destination_port, period))
		return true;
	memset(key.remote, 0, sizeof(key.remote));
	return is_marked(&key, reply->destination_port, period);
}

#endif
