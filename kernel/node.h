/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_NODE_H
#define HOPPER_NODE_H

#include <linux/netdevice.h>
#include <linux/netfilter.h>
#include <linux/rbtree.h>

#include "drops.h"
#include "flow_counters.h"
#include "keyring.h"
#include "netlink.h"
#include "requests.h"

enum { HOPPER_HOOKS = 8 };

struct hopper_lease {
	u64 start;
	u64 end;
	u16 instance;
};

struct hopper_counts {
	u64 packets[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT];
};

/* A network namespace that has keys. Generic netlink's lock serialises all changes to it. */
struct hopper_node {
	struct net *net;
	struct hopper_keyring __rcu *keyring;
	struct hopper_counts __percpu *counts;
	struct hopper_flow_counters __rcu *flow_counters;
	atomic64_t bypass_until; /* in nanoseconds after boot, or 0 */
	struct hopper_lease lease;
	struct rb_root sequences; /* of the flows that it sends; a new one begins at the lease's start */
	atomic_t fragment_id;
	bool has_decrypted; /* from then on, its ICMP errors quote no payload in the clear */
	struct hopper_requests requests;
	struct hopper_allowances allowances;
	spinlock_t drops_lock;
	struct hopper_drops drops;
	struct nf_hook_ops hooks[HOPPER_HOOKS];
	struct notifier_block watcher; /* registered while the node has a MAC address */
	struct list_head ports; /* under RTNL */
};

/* Under RCU or generic netlink's lock. Null where no keys are loaded. */
struct hopper_node *hopper_node_of(struct net *net);

/* For whoever holds generic netlink's lock. */
static inline struct hopper_keyring *hopper_node_keyring(struct hopper_node *node)
{
	return rcu_dereference_protected(node->keyring, true);
}

static inline struct hopper_flow_counters *hopper_node_counters(struct hopper_node *node)
{
	return rcu_dereference_protected(node->flow_counters, true);
}

/* In nanoseconds; not positive where there is none. */
static inline s64 hopper_bypass_left(const struct hopper_node *node)
{
	s64 until = atomic64_read(&node->bypass_until);

	return until ? until - ktime_get_boottime_ns() : 0;
}

static inline u8 hopper_node_stage(const struct hopper_node *node, const struct hopper_keyring *keyring)
{
	return hopper_stage_now(keyring->summary.stage, hopper_bypass_left(node) > 0);
}

/* The verdict may have HOPPER_WOULD_DROP. */
static inline void hopper_count(struct hopper_node *node, u32 verdict)
{
	if (verdict & HOPPER_WOULD_DROP)
		this_cpu_inc(node->counts->would_drop[verdict & ~HOPPER_WOULD_DROP]);
	else
		this_cpu_inc(node->counts->packets[verdict]);
}

/* Counts a drop and samples its flow, if any. In a flood on many CPUs, samples are lost rather than waited for. */
static inline void hopper_count_drop(struct hopper_node *node, u32 verdict, const struct hopper_flow *flow,
				     const struct net_device *dev)
{
	hopper_count(node, verdict);
	if (!flow || !flow->family || !spin_trylock_bh(&node->drops_lock))
		return;
	hopper_drops_record(&node->drops, flow, verdict, dev->ifindex);
	spin_unlock_bh(&node->drops_lock);
}

/* Takes over `keyring` on success, and changes nothing otherwise. `heads` are attributes; `lease` may be null. */
int hopper_node_load(struct net *net, struct hopper_keyring *keyring, const struct hopper_lease *lease,
		     const struct nlattr *heads, int heads_len);
void hopper_node_unload(struct net *net);
u64 hopper_node_highest_sequence(struct hopper_node *node);

int hopper_nodes_init(void);
void hopper_nodes_exit(void);
int hopper_netlink_init(void);
void hopper_netlink_exit(void);

#endif
