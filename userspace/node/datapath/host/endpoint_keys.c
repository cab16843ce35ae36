// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <sys/random.h>
#include <unistd.h>

#include "datapath/bpf/kernel.h"
#include "datapath/host/endpoint_counts.h"
#include "datapath/host/endpoint_entries.h"
#include "datapath/host/endpoint_keys.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/endpoint_meter.h"

/* The largest datagram takes 55 ms from a device at 10 Mbit/s. */
enum { LINGER_MICROSECONDS = 60000 };

union key {
	struct hopper_entry_key entry;
	struct hopper_inbound_key inbound;
	struct hopper_prefix_key prefix;
};

/* Deletes the entries for which `stays` is false. Keys are wiped first, so no packet may still be able to use them. */
static void prune(enum endpoint_map kind, bool wipe, bool (*stays)(const union key *, const struct hopper_config *))
{
	static const struct hopper_entry zeros;
	int map = endpoint.maps[kind], more;
	union key key, next;

	_Static_assert(sizeof(zeros) >= sizeof(struct hopper_inbound), "one value serves both maps");
	for (more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		key = next;
		more = !bpf_map_get_next_key(map, &key, &next);
		if (stays && endpoint_config() && stays(&key, endpoint_config()))
			continue;
		if (wipe)
			bpf_map_update_elem(map, &key, &zeros, BPF_EXIST | BPF_F_LOCK);
		bpf_map_delete_elem(map, &key);
	}
}

static bool is_current(const union key *key, const struct hopper_config *config)
{
	return key->entry.generation == config->generation;
}

static bool is_current_prefix(const union key *key, const struct hopper_config *config)
{
	return key->prefix.generation == config->generation;
}

/* All that belongs to another generation than the one in force. */
static void prune_generations(bool wipe)
{
	prune(MAP_ENTRIES, wipe, is_current);
	prune(MAP_PREFIXES, false, is_current_prefix);
}

static bool has_epoch(const struct hopper_config *config, u32 number)
{
	for (int i = 0; config && i < HOPPER_LIVE_EPOCHS; i++)
		if (config->epochs[i].params.macs && config->epochs[i].number == number)
			return true;
	return false;
}

static bool is_live(const union key *key, const struct hopper_config *config)
{
	return has_epoch(config, key->inbound.epoch);
}

/* An epoch that was live already keeps its windows. Any other starts from the stored heads. */
static int restore_heads(const struct hopper_config *config, const struct buffer *heads)
{
	const struct hopper_stored_head *head = (const void *)heads->bytes;

	for (size_t left = heads->len / sizeof(*head); left; left--, head++) {
		struct hopper_inbound_key key = { head->flow, hopper_get_be(32, head->epoch),
						  hopper_get_be(16, head->instance) };
		struct hopper_locked_window value = {};

		if (!has_epoch(config, key.epoch) || has_epoch(endpoint_config(), key.epoch))
			continue;
		hopper_window_restore(&value.window, hopper_get_be(64, head->sequence));
		if (endpoint_add(endpoint.maps[MAP_WINDOWS], &key, &value, BPF_NOEXIST) && errno != EEXIST)
			return fail_errno("cannot restore the replay windows");
	}
	return 0;
}

/* A lease that starts where the last one ends only extends it. */
static void take_lease(struct hopper_config *config, const struct hopper_config *old, const struct lease *lease)
{
	bool extends = old && (!lease || (lease->start == old->lease_end && lease->instance == old->instance));

	config->instance = extends ? old->instance : lease->instance;
	config->lease_start = extends ? old->lease_start : lease->start;
	config->lease_end = lease ? lease->end : old->lease_end;
}

/* Whether a receiver might not join the pieces that are sent under the two. */
static bool parts_pieces(const struct hopper_config *old, const struct hopper_config *new)
{
	return old->encrypted_flows || new->encrypted_flows || old->epochs->params.suite != new->epochs->params.suite;
}

static void make_current(u32 current, bool lingers)
{
	__atomic_store_n(&endpoint.state->lingering, lingers ? endpoint.state->current : 0, __ATOMIC_SEQ_CST);
	__atomic_store_n(&endpoint.state->current, current, __ATOMIC_SEQ_CST);
	if (lingers) {
		usleep(LINGER_MICROSECONDS);
		__atomic_store_n(&endpoint.state->lingering, 0, __ATOMIC_SEQ_CST);
	}
	/* Then the next load prunes. */
	if (kernel_wait_for_programs())
		return;
	prune_generations(true);
	prune(MAP_INBOUND, true, is_live);
	/* Holes go first: a window that began anew could take their numbers a second time. */
	prune(MAP_HOLES, false, is_live);
	prune(MAP_WINDOWS, false, is_live);
}

static bool redefines_epoch(const struct hopper_config *old, const struct hopper_config *new)
{
	for (const struct hopper_endpoint_epoch *a = old->epochs; a < old->epochs + HOPPER_LIVE_EPOCHS; a++)
		for (const struct hopper_endpoint_epoch *b = new->epochs; b < new->epochs + HOPPER_LIVE_EPOCHS; b++)
			if (a->params.macs && b->params.macs && a->number == b->number && memcmp(a, b, sizeof(*a)))
				return true;
	return false;
}

int endpoint_keys_replace(const struct hopper_bundle *bundle, const struct lease *lease, const struct buffer *heads)
{
	const struct hopper_config *old = endpoint_config();
	u32 next = endpoint.state->current == 1 ? 2 : 1;
	struct hopper_config *config = &endpoint.state->configs[next - 1];
	bool foreign = old && memcmp(old->summary.domain_id, bundle->summary.domain_id, sizeof(old->summary.domain_id));
	u64 first_count;

	if (!old && !lease)
		return fail("the first load needs a lease");
	if (!old && getrandom(&endpoint.state->fragment_id, sizeof(u32), 0) < 0)
		return fail_errno("cannot draw a random number");
	/* After an unload, another process may have attached programs that have maps of their own. */
	endpoint.is_new |= !old;
	/* A load that was killed may have left some of the next generation, or packets that use the last. */
	__atomic_store_n(&endpoint.state->lingering, 0, __ATOMIC_SEQ_CST);
	if (kernel_wait_for_programs())
		return -1;
	prune_generations(false);
	if (endpoint_counts_prune(&first_count))
		return fail_errno("cannot read the flows' sequence counters");
	/* The keys matter more than the counts. */
	endpoint_meter_renew(old);
	memset(config, 0, sizeof(*config));
	config->generation = old ? old->generation + 1 : 1;
	take_lease(config, old, lease);
	if (endpoint_entries_put(config, bundle, first_count) || restore_heads(config, heads)) {
		prune_generations(true);
		return -1;
	}
	make_current(next, old && !foreign && parts_pieces(old, config));
	/* If this fails, the next load does it. */
	endpoint_counts_prune(&first_count);
	if (foreign || (old && redefines_epoch(old, config))) {
		prune(MAP_HOLES, false, NULL);
		prune(MAP_WINDOWS, false, NULL);
		/* Each flow counts its windows. Packets may be reading its keys, which therefore cannot be wiped. */
		prune(MAP_INBOUND, false, NULL);
	}
	return 0;
}

void endpoint_keys_remove(void)
{
	make_current(0, false);
	prune(MAP_SENT, false, NULL);
}

int endpoint_keys_heads(struct buffer *heads)
{
	int map = endpoint.maps[MAP_WINDOWS];
	struct hopper_locked_window value;
	struct hopper_inbound_key key;

	if (buffer_reserve(heads))
		return -1;
	for (int end = bpf_map_get_next_key(map, NULL, &key); !end; end = bpf_map_get_next_key(map, &key, &key)) {
		struct hopper_stored_head head = { .flow = key.flow };

		if (bpf_map_lookup_elem_flags(map, &key, &value, BPF_F_LOCK))
			continue;
		hopper_put_be(32, head.epoch, key.epoch);
		hopper_put_be(16, head.instance, key.instance);
		hopper_put_be(64, head.sequence, value.window.head);
		buffer_append(heads, &head, sizeof(head));
	}
	return 0;
}
