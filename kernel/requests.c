// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Reply state. A client that opens a connection for each poll makes millions of five-tuples in the day that they must
 * last, so each is one bit in a block of neighbouring local ports. A block has two generations of bits: requests mark
 * the current one, replies may match either, and the older one is cleared when they change places. So state lasts
 * between one period and two.
 */
#include <linux/random.h>
#include <linux/rhashtable.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/vmalloc.h>

#include "requests.h"

/* Every block has a twin for HOPPER_ANY_REMOTE_PORT. */
struct block {
	struct hopper_reply_key key;
	struct rhash_head node;
	struct rcu_head rcu;
	unsigned long ports[2][BITS_TO_LONGS(HOPPER_BLOCK_PORTS)];
};

static const struct rhashtable_params table_params = {
	.key_offset = offsetof(struct block, key),
	.key_len = sizeof(struct hopper_reply_key),
	.head_offset = offsetof(struct block, node),
	.automatic_shrinking = true,
};

static u32 generation(u32 ticks, u8 protocol)
{
	return ticks / (hopper_reply_seconds(protocol) / HOPPER_UDP_REPLY_SECONDS) % 2;
}

static struct block *add_block(struct hopper_requests *requests, const struct hopper_reply_key *key)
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

static bool mark(struct hopper_requests *requests, const struct hopper_reply_key *key, u32 current_generation, u32 bit)
{
	struct block *block = rhashtable_lookup(&requests->blocks, key, table_params) ?: add_block(requests, key);

	if (block)
		set_bit(bit, block->ports[current_generation]);
	return block;
}

/* With no room the request still leaves, and its replies count as unsolicited. */
void hopper_requests_note(struct hopper_requests *requests, const struct hopper_packet *sent,
			  const struct hopper_broadcasts *broadcasts)
{
	u32 bit, now = generation(READ_ONCE(requests->ticks), sent->flow.protocol);
	struct hopper_reply_key key, twin;
	struct block *block;

	hopper_key_of_request(&key, sent, broadcasts);
	bit = hopper_split_port(&key);
	block = rhashtable_lookup(&requests->blocks, &key, table_params);
	if (block && test_bit(bit, block->ports[now]))
		return;
	twin = key;
	twin.remote_port = HOPPER_ANY_REMOTE_PORT;
	spin_lock_bh(&requests->lock);
	now = generation(READ_ONCE(requests->ticks), key.protocol);
	/* The twin first, so that the test above speaks for both. */
	if (mark(requests, &twin, now, bit))
		mark(requests, &key, now, bit);
	spin_unlock_bh(&requests->lock);
}

int hopper_requests_prepare_crowd(struct hopper_requests *requests)
{
	struct hopper_crowd *crowd;

	if (requests->crowd)
		return 0;
	crowd = vzalloc(sizeof(*crowd));
	if (!crowd)
		return -ENOMEM;
	get_random_bytes(crowd->secret, sizeof(crowd->secret));
	smp_store_release(&requests->crowd, crowd);
	return 0;
}

void hopper_requests_note_crowd(struct hopper_requests *requests, const struct hopper_packet *sent,
				const struct hopper_broadcasts *broadcasts)
{
	struct hopper_reply_key key;

	hopper_key_of_request(&key, sent, broadcasts);
	hopper_crowd_note(READ_ONCE(requests->crowd), &key, &sent->keyed, hopper_crowd_tick(ktime_get_seconds()));
}

static bool is_marked(struct hopper_requests *requests, const struct hopper_reply_key *key, u32 bit)
{
	struct block *block = rhashtable_lookup(&requests->blocks, key, table_params);

	return block && (test_bit(bit, block->ports[0]) || test_bit(bit, block->ports[1]));
}

bool hopper_requests_expect(struct hopper_requests *requests, const struct hopper_packet *reply)
{
	struct hopper_reply_key key;
	u32 bit;

	hopper_key_of_reply(&key, reply);
	bit = hopper_split_port(&key);
	if (is_marked(requests, &key, bit))
		return true;
	hopper_from_anyone(&key);
	return is_marked(requests, &key, bit) ||
	       hopper_crowd_expects(READ_ONCE(requests->crowd), reply, hopper_crowd_tick(ktime_get_seconds()));
}

/* Doing this twice is harmless, as it must be: a walk can repeat entries when the table is resized. */
static void age_block(struct hopper_requests *requests, struct block *block)
{
	u32 next = generation(requests->ticks + 1, block->key.protocol);

	if (next == generation(requests->ticks, block->key.protocol))
		return;
	spin_lock_bh(&requests->lock);
	bitmap_zero(block->ports[next], HOPPER_BLOCK_PORTS);
	if (bitmap_empty(block->ports[!next], HOPPER_BLOCK_PORTS) &&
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
	schedule_delayed_work(&requests->ageing, HOPPER_UDP_REPLY_SECONDS * HZ);
}

int hopper_requests_init(struct hopper_requests *requests)
{
	int err = rhashtable_init(&requests->blocks, &table_params);

	if (err)
		return err;
	spin_lock_init(&requests->lock);
	INIT_DELAYED_WORK(&requests->ageing, age);
	schedule_delayed_work(&requests->ageing, HOPPER_UDP_REPLY_SECONDS * HZ);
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
	vfree(requests->crowd);
}
