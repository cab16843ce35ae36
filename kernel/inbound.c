// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The keys and replay windows of the flows that a host receives. */
#include <linux/rhashtable.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "inbound.h"

static const struct rhashtable_params table_params = {
	.key_offset = offsetof(struct hopper_inbound_flow, flow),
	.key_len = sizeof(struct hopper_flow),
	.head_offset = offsetof(struct hopper_inbound_flow, by_flow),
};

struct hopper_inbound *hopper_inbound_create(void)
{
	struct hopper_inbound *inbound = kmalloc(sizeof(*inbound), GFP_KERNEL);

	if (!inbound || rhashtable_init(&inbound->by_flow, &table_params)) {
		kfree(inbound);
		return NULL;
	}
	INIT_LIST_HEAD(&inbound->flows);
	spin_lock_init(&inbound->lock);
	return inbound;
}

static void free_flow(void *entry, void *unused)
{
	struct hopper_inbound_flow *flow = entry;

	while (flow->instance_count) {
		struct hopper_instance *instance = flow->instances[--flow->instance_count];

		for (u32 page = 0; page < HOPPER_HOLE_PAGES; page++)
			kfree(instance->pages[page]);
		kfree(instance);
	}
	kfree_sensitive(flow);
}

void hopper_inbound_destroy(struct hopper_inbound *inbound)
{
	rhashtable_free_and_destroy(&inbound->by_flow, free_flow, NULL);
	kfree(inbound);
}

struct hopper_inbound_flow *hopper_inbound_find(struct hopper_inbound *inbound, const struct hopper_flow *flow)
{
	return rhashtable_lookup_fast(&inbound->by_flow, flow, table_params);
}

struct hopper_inbound_flow *hopper_inbound_add(struct hopper_inbound *inbound, const struct hopper_flow *flow,
					       const u8 *keys, const struct hopper_share *share)
{
	u32 len = share->key_count * HOPPER_KEY_LEN;
	struct hopper_inbound_flow *new = kzalloc(struct_size(new, keys, len), GFP_ATOMIC), *old;

	if (!new)
		return NULL;
	new->flow = *flow;
	spin_lock_init(&new->lock);
	new->mask = share->mask;
	memcpy(new->keys, keys, len);

	spin_lock_bh(&inbound->lock);
	old = rhashtable_lookup_get_insert_fast(&inbound->by_flow, &new->by_flow, table_params);
	if (!old)
		list_add_tail_rcu(&new->list, &inbound->flows);
	spin_unlock_bh(&inbound->lock);
	if (!old)
		return new;
	kfree_sensitive(new);
	return IS_ERR(old) ? NULL : old;
}

/* Each flow has its own room for instances, so no sender can use up another's. */
static struct hopper_instance *instance_of(struct hopper_inbound_flow *flow, u16 number)
{
	struct hopper_instance *instance;

	for (u32 i = 0; i < flow->instance_count; i++)
		if (flow->instances[i]->number == number)
			return flow->instances[i];
	if (flow->instance_count == ARRAY_SIZE(flow->instances))
		return NULL;
	instance = kzalloc(sizeof(*instance), GFP_ATOMIC);
	if (!instance)
		return NULL;
	instance->number = number;
	flow->instances[flow->instance_count++] = instance;
	return instance;
}

static void keep_hole(struct hopper_instance *instance, const struct hopper_hole *hole)
{
	struct hopper_holes *page = instance->pages[instance->page];
	u32 next = page ? (instance->page + 1) % HOPPER_HOLE_PAGES : 0;
	u64 now = ktime_get_seconds();

	if (page && hopper_holes_add(page, hole, now, false))
		return;
	if (!instance->pages[next])
		instance->pages[next] = kzalloc(sizeof(*page), GFP_ATOMIC | __GFP_NOWARN);
	/* Where no new page can be had, the first has its turn. */
	instance->page = instance->pages[next] ? next : 0;
	if (instance->pages[instance->page])
		hopper_holes_add(instance->pages[instance->page], hole, now, true);
}

/* Records the number, and returns whether it is new. */
static bool is_fresh(struct hopper_instance *instance, u64 sequence)
{
	enum hopper_arrival arrival;
	struct hopper_hole left;

	while ((arrival = hopper_window_offer(&instance->window, sequence, &left)) == HOPPER_AHEAD)
		if (left.missing)
			keep_hole(instance, &left);
	for (u32 page = 0; arrival == HOPPER_BEHIND && page < HOPPER_HOLE_PAGES && instance->pages[page]; page++)
		if (hopper_holes_fill(instance->pages[page], sequence, ktime_get_seconds()))
			return true;
	return arrival == HOPPER_FRESH;
}

enum hopper_verdict hopper_inbound_accept(struct hopper_inbound_flow *flow, u16 instance, u64 sequence)
{
	enum hopper_verdict verdict = HOPPER_NO_ROOM;
	struct hopper_instance *found;

	spin_lock_bh(&flow->lock);
	found = instance_of(flow, instance);
	if (found)
		verdict = is_fresh(found, sequence) ? HOPPER_PASSED : HOPPER_REPLAY;
	WRITE_ONCE(flow->replays, hopper_replay_run(flow->replays, verdict == HOPPER_REPLAY));
	spin_unlock_bh(&flow->lock);
	return verdict;
}

/* False when memory is short. An instance that finds its flow full needs no head, since it can get no window. */
bool hopper_inbound_restore(struct hopper_inbound_flow *flow, u16 instance, u64 head)
{
	struct hopper_instance *found;

	spin_lock_bh(&flow->lock);
	found = instance_of(flow, instance);
	if (found)
		hopper_window_restore(&found->window, head);
	spin_unlock_bh(&flow->lock);
	return found || flow->instance_count == ARRAY_SIZE(flow->instances);
}
