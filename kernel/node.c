// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The state of one network namespace, and the change from one keyring to the next. */
#include <linux/netdevice.h>
#include <net/netlink.h>
#include <net/netns/generic.h>

#include "datapath.h"
#include "inbound.h"

struct sequence {
	struct rb_node node;
	struct hopper_flow flow;
	atomic64_t next;
};

static unsigned int net_id __read_mostly;

static struct hopper_node __rcu **slot_of(struct net *net)
{
	return net_generic(net, net_id);
}

struct hopper_node *hopper_node_of(struct net *net)
{
	return rcu_dereference_raw(*slot_of(net));
}

static int find_sequence(const void *flow, const struct rb_node *node)
{
	return memcmp(flow, &rb_entry(node, struct sequence, node)->flow, sizeof(struct hopper_flow));
}

static bool sequence_less(struct rb_node *a, const struct rb_node *b)
{
	return find_sequence(&rb_entry(a, struct sequence, node)->flow, b) < 0;
}

static int attach_sequences(struct hopper_node *node, struct hopper_index *flows)
{
	for (struct hopper_entry *entry = flows->entries; entry < flows->entries + flows->count; entry++) {
		struct rb_node *found = rb_find(entry->record, &node->sequences, find_sequence);
		struct sequence *sequence = rb_entry_safe(found, struct sequence, node);

		if (!sequence) {
			sequence = kmalloc(sizeof(*sequence), GFP_KERNEL);
			if (!sequence)
				return -ENOMEM;
			memcpy(&sequence->flow, entry->record, sizeof(sequence->flow));
			atomic64_set(&sequence->next, node->lease.start);
			rb_add(&sequence->node, &node->sequences, sequence_less);
		}
		entry->sequence = &sequence->next;
		cond_resched();
	}
	return 0;
}

/* For flows that no packet can still be using. The lease's start moves past them, so one put back repeats no number. */
static void prune_sequences(struct hopper_node *node, const struct hopper_keyring *keyring)
{
	for (struct rb_node *at = rb_first(&node->sequences); at; cond_resched()) {
		struct sequence *sequence = rb_entry(at, struct sequence, node);
		bool is_held = false;

		at = rb_next(at);
		hopper_for_each_epoch(epoch, keyring)
			is_held |= !!hopper_index_find(&epoch->flows, &sequence->flow);
		if (is_held)
			continue;
		node->lease.start = max_t(u64, node->lease.start, atomic64_read(&sequence->next));
		rb_erase(&sequence->node, &node->sequences);
		kfree(sequence);
	}
}

u64 hopper_node_highest_sequence(struct hopper_node *node)
{
	struct sequence *sequence, *after;
	u64 highest = node->lease.start;

	rbtree_postorder_for_each_entry_safe(sequence, after, &node->sequences, node)
		highest = max_t(u64, highest, atomic64_read(&sequence->next));
	return highest;
}

/* A lease that starts where the last one ends only extends it. After a gap, every flow jumps. */
static void take_lease(struct hopper_node *node, const struct hopper_lease *lease)
{
	struct sequence *sequence, *after;
	bool gap = lease->start != node->lease.end;

	WRITE_ONCE(node->lease.instance, lease->instance);
	WRITE_ONCE(node->lease.end, lease->end);
	if (!gap)
		return;
	node->lease.start = lease->start;
	rbtree_postorder_for_each_entry_safe(sequence, after, &node->sequences, node)
		atomic64_set(&sequence->next, lease->start);
}

static int restore_head(struct hopper_epoch *epoch, const struct nlattr *attribute)
{
	const struct hopper_params *params = &epoch->summary->params;
	struct hopper_inbound_flow *flow;
	struct hopper_stored_head head;
	struct hopper_input work;
	struct hopper_keys keys;
	struct hopper_share share;

	nla_memcpy(&head, attribute, sizeof(head));
	if (hopper_get_be(32, head.epoch) != epoch->summary->number || !hopper_epoch_share(epoch, &head.flow, &share))
		return 0;
	hopper_derive_flow(params->suite, share.keys, share.key_count, &head.flow, &work, keys.bytes);
	flow = hopper_inbound_add(epoch->inbound, &head.flow, keys.bytes, &share);
	memzero_explicit(&keys, sizeof(keys));
	if (!flow || !hopper_inbound_restore(flow, hopper_get_be(16, head.instance), hopper_get_be(64, head.sequence)))
		return -ENOMEM;
	return 0;
}

/* An epoch that was live already keeps its windows. Any other starts from the stored heads. */
static int attach_inbound(struct hopper_epoch *epoch, const struct hopper_keyring *old, const struct nlattr *heads,
			  int heads_len)
{
	const struct nlattr *attribute;
	int left, err;

	for (u32 i = 0; old && i < old->summary.epoch_count; i++) {
		if (hopper_epoch_continues(&old->epochs[i], epoch)) {
			epoch->inbound = old->epochs[i].inbound;
			return 0;
		}
	}
	epoch->inbound = hopper_inbound_create();
	if (!epoch->inbound)
		return -ENOMEM;
	nla_for_each_attr(attribute, heads, heads_len, left) {
		err = nla_type(attribute) == HOPPER_A_HEAD ? restore_head(epoch, attribute) : 0;
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

/* Frees the windows of `leaving` that `staying` does not share. */
static void detach_inbound(struct hopper_keyring *leaving, const struct hopper_keyring *staying)
{
	hopper_for_each_epoch(epoch, leaving) {
		bool shared = false;

		for (u32 i = 0; staying && i < HOPPER_LIVE_EPOCHS; i++)
			shared |= staying->epochs[i].inbound == epoch->inbound;
		if (epoch->inbound && !shared)
			hopper_inbound_destroy(epoch->inbound);
	}
}

static struct hopper_node *create_node(struct net *net, const struct hopper_lease *lease)
{
	struct hopper_node *node = kvzalloc(sizeof(*node), GFP_KERNEL);

	if (!node)
		return NULL;
	node->net = net;
	node->lease = *lease;
	spin_lock_init(&node->drops_lock);
	atomic_set(&node->fragment_id, get_random_u32());
	node->counts = alloc_percpu(struct hopper_counts);
	RCU_INIT_POINTER(node->flow_counters, hopper_counters_create());
	if (node->counts && hopper_node_counters(node) && !hopper_requests_init(&node->requests))
		return node;
	hopper_counters_destroy(hopper_node_counters(node));
	free_percpu(node->counts);
	kvfree(node);
	return NULL;
}

/* Waits for the packets that still see the node. Its keyring is the caller's. */
static void destroy_node(struct hopper_node *node)
{
	struct sequence *sequence, *after;

	hopper_ethernet_stop(node);
	synchronize_net();
	hopper_requests_destroy(&node->requests);
	rbtree_postorder_for_each_entry_safe(sequence, after, &node->sequences, node)
		kfree(sequence);
	hopper_counters_destroy(hopper_node_counters(node));
	free_percpu(node->counts);
	kvfree(node);
}

/* If there is no memory for that, the next load does it. */
static void renew_counters(struct hopper_node *node)
{
	struct hopper_flow_counters *old = hopper_node_counters(node);
	struct hopper_flow_counters *new = atomic64_read(&old->missed) ? hopper_counters_create() : NULL;

	if (!new)
		return;
	rcu_assign_pointer(node->flow_counters, new);
	synchronize_net();
	hopper_counters_destroy(old);
}

int hopper_node_load(struct net *net, struct hopper_keyring *keyring, const struct hopper_lease *lease,
		     const struct nlattr *heads, int heads_len)
{
	struct hopper_node *node = hopper_node_of(net) ?: create_node(net, lease);
	struct hopper_keyring *old;
	int err;

	if (!node)
		return -ENOMEM;
	old = hopper_node_keyring(node);
	err = keyring->has_networks || keyring->unmanaged_count ? hopper_requests_prepare_crowd(&node->requests) : 0;
	if (err)
		goto err_undo;
	hopper_for_each_epoch(epoch, keyring) {
		err = attach_sequences(node, &epoch->flows) ?: attach_inbound(epoch, old, heads, heads_len);
		if (err)
			goto err_undo;
	}

	/* Hooks need a keyring, and a MAC address is guarded from the moment that its bundle is in force. */
	if (!old)
		rcu_assign_pointer(node->keyring, keyring);
	err = keyring->has_mac ? hopper_ethernet_start(node) : 0;
	if (err)
		goto err_undo;
	if (old && lease)
		take_lease(node, lease);
	rcu_assign_pointer(node->keyring, keyring);
	if (old) {
		if (!keyring->has_mac)
			hopper_ethernet_stop(node);
		synchronize_net();
		prune_sequences(node, keyring);
		renew_counters(node);
		if (!hopper_keyring_guards_alike(old, keyring))
			hopper_end_offloads(net);
		detach_inbound(old, keyring);
		hopper_keyring_destroy(old);
		return 0;
	}
	err = hopper_filter_start(node);
	if (err)
		goto err_undo;
	rcu_assign_pointer(*slot_of(net), node);
	hopper_end_offloads(net);
	return 0;

err_undo:
	if (!old)
		destroy_node(node);
	detach_inbound(keyring, old);
	return err;
}

void hopper_node_unload(struct net *net)
{
	struct hopper_node *node = hopper_node_of(net);
	struct hopper_keyring *keyring;

	if (!node)
		return;
	keyring = hopper_node_keyring(node);
	RCU_INIT_POINTER(*slot_of(net), NULL);
	hopper_filter_stop(node);
	destroy_node(node);
	detach_inbound(keyring, NULL);
	hopper_keyring_destroy(keyring);
}

static struct pernet_operations per_net = {
	.exit = hopper_node_unload,
	.id = &net_id,
	.size = sizeof(struct hopper_node *),
};

int __init hopper_nodes_init(void)
{
	return register_pernet_subsys(&per_net);
}

void hopper_nodes_exit(void)
{
	unregister_pernet_subsys(&per_net);
}
