// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The packets and bytes of each flow; see meter.h. */
#include <linux/random.h>
#include <linux/rhashtable.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "flow_counters.h"

/* With the table's own functions, counting would take much longer. */
static u32 hash(const void *name, u32 len, u32 seed)
{
	return hopper_hash_name(name, seed);
}

static int differs(struct rhashtable_compare_arg *wanted, const void *counter)
{
	return hopper_names_differ(wanted->key, &((const struct hopper_flow_counter *)counter)->name);
}

static const struct rhashtable_params table_params = {
	.key_offset = offsetof(struct hopper_flow_counter, name),
	.key_len = sizeof(struct hopper_flow),
	.head_offset = offsetof(struct hopper_flow_counter, by_name),
	.hashfn = hash,
	.obj_cmpfn = differs,
};

struct hopper_flow_counters *hopper_counters_create(void)
{
	struct hopper_flow_counters *counters = kzalloc(sizeof(*counters), GFP_KERNEL);

	if (!counters || rhashtable_init(&counters->by_name, &table_params)) {
		kfree(counters);
		return NULL;
	}
	INIT_LIST_HEAD(&counters->all);
	spin_lock_init(&counters->lock);
	counters->mark = get_random_u64() | 1;
	counters->began = ktime_to_ms(ktime_get_boottime());
	return counters;
}

static void free_counter(void *counter, void *unused)
{
	kfree(counter);
}

void hopper_counters_destroy(struct hopper_flow_counters *counters)
{
	if (!counters)
		return;
	rhashtable_free_and_destroy(&counters->by_name, free_counter, NULL);
	kfree(counters);
}

static bool has_room(const struct hopper_flow_counters *counters)
{
	return atomic_read(&counters->by_name.nelems) < HOPPER_MAX_COUNTERS;
}

/* Null when room or memory is short. */
static noinline struct hopper_flow_counter *insert(struct hopper_flow_counters *counters,
						   const struct hopper_flow *name)
{
	struct hopper_flow_counter *old = ERR_PTR(-ENOSPC), *new;

	new = has_room(counters) ? kzalloc(sizeof(*new), GFP_ATOMIC | __GFP_NOWARN) : NULL;
	if (!new)
		return NULL;
	new->name = *name;
	spin_lock_bh(&counters->lock);
	if (has_room(counters))
		old = rhashtable_lookup_get_insert_fast(&counters->by_name, &new->by_name, table_params);
	if (!old)
		list_add_tail_rcu(&new->list, &counters->all);
	spin_unlock_bh(&counters->lock);
	if (!old)
		return new;
	kfree(new);
	return IS_ERR(old) ? NULL : old;
}

void hopper_counters_add(struct hopper_flow_counters *counters, const struct hopper_packet *packet, enum hopper_way way,
			 struct hopper_amount amount)
{
	struct hopper_flow_counter *counter;
	struct hopper_flow name HOPPER_UNINITIALIZED;

	hopper_name_counter(&name, packet, way);
	counter = rhashtable_lookup(&counters->by_name, &name, table_params) ?: insert(counters, &name);
	if (!counter) {
		atomic64_inc(&counters->missed);
		return;
	}
	atomic64_add(amount.packets, &counter->packets);
	atomic64_add(amount.bytes, &counter->bytes);
}
