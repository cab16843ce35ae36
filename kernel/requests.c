// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Reply state. A client that opens a connection for each poll makes millions of five-tuples in the day that they must
 * last, so each is one bit in a block of neighbouring local ports. A block has two generations of bits: requests mark
 * the current one, replies may match either, and the older one is cleared when they change places. So state lasts
 * between one period and two.
 */
#include <linux/rhashtable.h>
#include <linux/slab.h>

#include "requests.h"

enum { BLOCK_PORTS = 256, UDP_SECONDS = 120, TCP_TICKS = 24 * 3600 / UDP_SECONDS };

struct block_key {
	u8 local[16];
	u8 remote[16];
	u32 remote_port; /* ANY_REMOTE_PORT in the twin that every block has */
	u16 first_local_port;
	u8 family;
	u8 protocol;
};

#define ANY_REMOTE_PORT U32_MAX
static const u8 any_remote[16];

struct block {
	struct block_key key;
	struct rhash_head node;
	struct rcu_head rcu;
	unsigned long ports[2][BITS_TO_LONGS(BLOCK_PORTS)];
};

static const struct rhashtable_params table_params = {
	.key_offset = offsetof(struct block, key),
	.key_len = sizeof(struct block_key),
	.head_offset = offsetof(struct block, node),
	.automatic_shrinking = true,
};

static u32 generation(u32 ticks, u8 protocol)
{
	return (protocol == HOPPER_PROTO_TCP ? ticks / TCP_TICKS : ticks) % 2;
}

static struct block_key key_of(const struct hopper_flow *flow, const u8 *local, const u8 *remote, u16 local_port,
			       u32 remote_port)
{
	struct block_key key = { .remote_port = remote_port,
				 .first_local_port = local_port - local_port % BLOCK_PORTS,
				 .family = flow->family,
				 .protocol = flow->protocol };

	memcpy(key.local, local, sizeof(key.local));
	memcpy(key.remote, remote, sizeof(key.remote));
	return key;
}

static struct block *add_block(struct hopper_requests *requests, const struct block_key *key)
{
	struct block *block;

	if (atomic_read(&requests->blocks.nelems) >= CONFIG_HOPPER_REQUEST_BLOCKS)
		return NULL;
	block = kzalloc(sizeof(*block), GFP_ATOMIC);
	if (!block)
		return NULL;
	block->key = *key;
	if (!rhashtable_insert_fast(&requests->blocks, &block->node, table_params))
		return block;
	kfree(block);
	return NULL;
}

static bool mark(struct hopper_requests *requests, const struct block_key *key, u32 current_generation, u32 bit)
{
	struct block *block = rhashtable_lookup(&requests->blocks, key, table_params) ?: add_block(requests, key);

	if (block)
		set_bit(bit, block->ports[current_generation]);
	return block;
}

/* With no room the request still leaves, and its replies count as unsolicited. */
void hopper_requests_note(struct hopper_requests *requests, const struct hopper_packet *sent, bool to_group)
{
	const struct hopper_flow *flow = &sent->flow;
	struct block_key key = key_of(flow, flow->sender, to_group ? any_remote : flow->receiver, sent->source_port,
				      sent->destination_port);
	struct block *block = rhashtable_lookup(&requests->blocks, &key, table_params);
	u32 bit = sent->source_port % BLOCK_PORTS, now = generation(READ_ONCE(requests->ticks), flow->protocol);
	struct block_key twin;

	if (block && test_bit(bit, block->ports[now]))
		return;
	twin = key;
	twin.remote_port = ANY_REMOTE_PORT;
	spin_lock_bh(&requests->lock);
	now = generation(READ_ONCE(requests->ticks), flow->protocol);
	/* The twin first, so that the test above speaks for both. */
	if (mark(requests, &twin, now, bit))
		mark(requests, &key, now, bit);
	spin_unlock_bh(&requests->lock);
}

static bool was_asked(struct hopper_requests *requests, const struct hopper_packet *reply, const u8 *remote)
{
	const struct hopper_flow *flow = &reply->flow;
	struct block_key key = key_of(flow, flow->receiver, remote, reply->destination_port,
				      flow->flags & HOPPER_ANY_PORT ? ANY_REMOTE_PORT : reply->source_port);
	struct block *block = rhashtable_lookup(&requests->blocks, &key, table_params);
	u32 bit = reply->destination_port % BLOCK_PORTS;

	return block && (test_bit(bit, block->ports[0]) || test_bit(bit, block->ports[1]));
}

bool hopper_requests_expect(struct hopper_requests *requests, const struct hopper_packet *reply)
{
	return was_asked(requests, reply, reply->flow.sender) || was_asked(requests, reply, any_remote);
}

/* Doing this twice is harmless, as it must be: a walk can repeat entries when the table is resized. */
static void age_block(struct hopper_requests *requests, struct block *block)
{
	u32 next = generation(requests->ticks + 1, block->key.protocol);

	if (next == generation(requests->ticks, block->key.protocol))
		return;
	spin_lock_bh(&requests->lock);
	bitmap_zero(block->ports[next], BLOCK_PORTS);
	if (bitmap_empty(block->ports[!next], BLOCK_PORTS) &&
	    !rhashtable_remove_fast(&requests->blocks, &block->node, table_params))
		kfree_rcu(block, rcu);
	spin_unlock_bh(&requests->lock);
}

static void age(struct work_struct *work)
{
	struct hopper_requests *requests = container_of(work, struct hopper_requests, ageing.work);
	struct rhashtable_iter walk;
	struct block *block;

	rhashtable_walk_enter(&requests->blocks, &walk);
	rhashtable_walk_start(&walk);
	while ((block = rhashtable_walk_next(&walk)))
		if (!IS_ERR(block))
			age_block(requests, block);
	rhashtable_walk_stop(&walk);
	rhashtable_walk_exit(&walk);
	WRITE_ONCE(requests->ticks, requests->ticks + 1);
	schedule_delayed_work(&requests->ageing, UDP_SECONDS * HZ);
}

int hopper_requests_init(struct hopper_requests *requests)
{
	int err = rhashtable_init(&requests->blocks, &table_params);

	if (err)
		return err;
	spin_lock_init(&requests->lock);
	INIT_DELAYED_WORK(&requests->ageing, age);
	schedule_delayed_work(&requests->ageing, UDP_SECONDS * HZ);
	return 0;
}

static void free_block(void *block, void *unused)
{
	kfree(block);
}

void hopper_requests_destroy(struct hopper_requests *requests)
{
	cancel_delayed_work_sync(&requests->ageing);
	rhashtable_free_and_destroy(&requests->blocks, free_block, NULL);
}
