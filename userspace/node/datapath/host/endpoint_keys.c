// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "datapath/bpf/kernel.h"
#include "datapath/host/endpoint_counts.h"
#include "datapath/host/endpoint_keys.h"
#include "datapath/host/endpoint_maps.h"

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

/* The kernel takes new entries from a small cache that it refills in its own time, so ENOMEM may soon pass. */
static int add(int map, const void *key, const void *value, u64 flags)
{
	enum { TRIES = 100, PAUSE_MICROSECONDS = 1000 };
	int result;

	for (int left = TRIES; (result = bpf_map_update_elem(map, key, value, flags)) == -ENOMEM && left; left--)
		usleep(PAUSE_MICROSECONDS);
	return result;
}

static int put(const struct hopper_entry_key *key, struct hopper_entry *entry)
{
	int result = add(endpoint.maps[MAP_ENTRIES], key, entry, BPF_ANY);

	explicit_bzero(entry, sizeof(*entry));
	if (result && errno == E2BIG)
		return fail("the bundle has too many flows for BPF: use the module, or raise HOPPER_BPF_ENTRIES");
	return result ? fail_errno("cannot load the endpoint's keys") : 0;
}

static int put_prefix(u32 generation, u32 cutting, u8 family, const u8 *address, u32 free_bits)
{
	u32 len = 8 * (offsetof(struct hopper_prefix_key, address) - sizeof(len) + hopper_address_len(family));
	struct hopper_prefix_key key = { len - free_bits, generation, cutting, family, {} };

	memcpy(key.address, address, sizeof(key.address));
	if (free_bits && add(endpoint.maps[MAP_PREFIXES], &key, &free_bits, BPF_ANY))
		return fail_errno("cannot load the networks' prefixes");
	return 0;
}

static int put_address(struct hopper_entry_key key, const u8 *record, struct hopper_entry *entry)
{
	key.flow = (struct hopper_flow){ .family = record[0], .receiver_free = key.flow.receiver_free };
	memcpy(key.flow.receiver, record + 1, sizeof(key.flow.receiver));
	return put(&key, entry);
}

/* For a record that may have free bits after `len` bytes. */
static int put_prefixed(struct hopper_entry_key key, const u8 *record, u32 len, struct hopper_entry *entry)
{
	key.flow.receiver_free = hopper_free_bits_of(record, len);
	return put_prefix(key.generation, key.kind, record[0], record + 1, key.flow.receiver_free) ?:
		       put_address(key, record, entry);
}

#define for_each_record(record, section, type) \
	for (struct hopper_records left = (section); ((record) = hopper_records_next(&left, type));)

static int put_shares(struct hopper_entry_key key, struct hopper_records records, enum hopper_record_type type,
		      const struct hopper_params *params)
{
	struct hopper_entry entry = {};
	struct hopper_share share;
	const u8 *record;

	key.kind = HOPPER_ENTRY_SHARE;
	for_each_record(record, records, type) {
		hopper_share_read(&share, record, params);
		entry.count = share.count;
		memcpy(entry.indices, share.indices, share.count);
		memcpy(entry.keys.bytes, share.keys, share.key_count * HOPPER_KEY_LEN);
		if (type == HOPPER_RECORD_NETWORK)
			key.flow.receiver_free = ((const struct hopper_network *)record)->free_bits;
		if (put_address(key, record, &entry))
			return -1;
	}
	return 0;
}

/* What a sender must know of a flow's two ends. */
static int put_ends(const struct hopper_entry_key *of_flow)
{
	const struct hopper_flow *flow = &of_flow->flow;
	struct hopper_entry_key pair = { hopper_pair_of(flow), of_flow->generation, HOPPER_ENTRY_PAIR, 0 };

	if (put_prefix(of_flow->generation, of_flow->epoch, flow->family, flow->receiver, flow->receiver_free) ||
	    put_prefix(of_flow->generation, of_flow->epoch, flow->family, flow->sender, flow->sender_free))
		return -1;
	return hopper_is_encrypted(flow) ? put(&pair, &(struct hopper_entry){}) : 0;
}

static int put_flows(struct hopper_entry_key key, struct hopper_records records, enum hopper_record_type type)
{
	struct hopper_entry entry = {};
	const u8 *record;

	key.kind = type == HOPPER_RECORD_FLOW ? HOPPER_ENTRY_FLOW : HOPPER_ENTRY_REVOKED;
	for_each_record(record, records, type) {
		memcpy(&key.flow, record, sizeof(key.flow));
		memcpy(entry.keys.bytes, record + sizeof(key.flow), hopper_record_len(record) - sizeof(key.flow));
		if (put(&key, &entry))
			return -1;
		if (type == HOPPER_RECORD_FLOW && put_ends(&key))
			return -1;
	}
	return 0;
}

/* The programs add a counter that begins at 0 by themselves. */
static int put_counters(const struct hopper_bundle *bundle, u64 first)
{
	const u8 *flow;

	for (u32 i = 0; first && i < bundle->summary.epoch_count; i++)
		for_each_record(flow, bundle->records[i], HOPPER_RECORD_FLOW)
			if (add(endpoint.maps[MAP_SENT], flow, &first, BPF_NOEXIST) && errno != EEXIST)
				return fail_errno("cannot give a flow its sequence counter");
	return 0;
}

static int put_epochs(struct hopper_config *config, const struct hopper_bundle *bundle)
{
	for (u32 i = 0; i < bundle->summary.epoch_count; i++) {
		const struct hopper_epoch_summary *epoch = &bundle->summary.epochs[i];
		struct hopper_entry_key key = { .generation = config->generation, .epoch = !epoch->sends };
		struct hopper_records records = bundle->records[i];

		config->epochs[key.epoch] = (struct hopper_endpoint_epoch){ epoch->params, epoch->number };
		config->is_sealed |= hopper_is_sealed(epoch->params.suite);
		config->has_revoked |= epoch->revoked;
		config->longest_tag = MAX(config->longest_tag, epoch->params.tag_len);
		if (put_shares(key, records, HOPPER_RECORD_RECEIVER, &epoch->params) ||
		    put_shares(key, records, HOPPER_RECORD_NETWORK, &epoch->params) ||
		    put_shares(key, records, HOPPER_RECORD_GROUP, &epoch->params) ||
		    put_flows(key, records, HOPPER_RECORD_FLOW) || put_flows(key, records, HOPPER_RECORD_REVOKED))
			return -1;
	}
	return 0;
}

static int put_settings(struct hopper_config *config, const struct hopper_bundle *bundle)
{
	struct hopper_entry_key key = { .generation = config->generation, .kind = HOPPER_ENTRY_OWNER };
	struct hopper_entry entry = {};
	const u8 *record;
	u32 count = 0;

	config->summary = bundle->summary;
	config->encrypted_flows = bundle->encrypted_flows;
	config->has_networks = hopper_bundle_has(bundle, HOPPER_RECORD_NETWORK);
	config->forwards = hopper_is_forwarder(&bundle->summary);
	config->laxest = config->strictest = bundle->summary.stage;
	for (u32 i = 0; i < bundle->summary.legacy.sender_count; i++)
		config->legacy_senders.all[i] = bundle->legacy_senders->all[i];
	for_each_record(record, bundle->settings, HOPPER_RECORD_ADDRESS) {
		memcpy(&config->addresses[count++], record, sizeof(struct hopper_address));
		config->has_macs |= record[0] == HOPPER_ETHERNET;
		entry = (struct hopper_entry){ .stage = bundle->summary.stage, .is_own = true };
		if (put_address(key, record, &entry))
			return -1;
	}
	key.kind = HOPPER_ENTRY_UNREADY;
	for_each_record(record, bundle->settings, HOPPER_RECORD_UNREADY)
		if (put_prefixed(key, record, sizeof(struct hopper_address), &entry))
			return -1;
	return 0;
}

static int put_devices(struct hopper_config *config, const struct hopper_bundle *bundle)
{
	struct hopper_entry_key key = { .generation = config->generation, .kind = HOPPER_ENTRY_OWNER };
	const u8 *record, *before = NULL;
	struct hopper_entry entry = {};

	config->isolates = hopper_bundle_has(bundle, HOPPER_RECORD_ISOLATE);
	config->has_shared = hopper_bundle_has(bundle, HOPPER_RECORD_SHARED);
	for_each_record(record, bundle->settings, HOPPER_RECORD_DEVICE) {
		const struct hopper_device *device = (const void *)record;

		config->laxest = MAX(config->laxest, device->stage);
		config->strictest = MIN(config->strictest, device->stage);
		config->has_macs |= record[0] == HOPPER_ETHERNET;
		config->serves_networks |= hopper_free_bits_of(device, sizeof(*device));
		entry.stage = device->stage;
		memcpy(entry.mac, device->mac, sizeof(device->mac));
		memcpy(entry.port.text, device->port, sizeof(device->port));
		key.epoch = config->has_shared && before && !memcmp(before, record, sizeof(device->address));
		before = record;
		if (put_prefixed(key, record, sizeof(*device), &entry))
			return -1;
	}
	key = (struct hopper_entry_key){ .generation = config->generation, .kind = HOPPER_ENTRY_MEMBER };
	for_each_record(record, bundle->settings, HOPPER_RECORD_MEMBER) {
		const struct hopper_member *member = (const void *)record;

		key.flow.family = member->group.family;
		memcpy(key.flow.receiver, member->group.bytes, sizeof(key.flow.receiver));
		memcpy(key.flow.sender, member->port, sizeof(key.flow.sender));
		if (put(&key, &entry))
			return -1;
	}
	return 0;
}

static int put_unmanaged(struct hopper_config *config, const struct hopper_bundle *bundle)
{
	u32 place = config->generation % 2;
	struct hopper_unmanaged *table;
	int result;

	config->unmanaged_count = bundle->unmanaged_count;
	if (!config->unmanaged_count)
		return 0;
	table = calloc(1, sizeof(*table));
	if (table)
		memcpy(table, bundle->unmanaged, config->unmanaged_count * sizeof(*table->all));
	result = table ? bpf_map_update_elem(endpoint.maps[MAP_UNMANAGED], &place, table, BPF_ANY) : -1;
	free(table);
	return result ? fail_errno("cannot load the flows of unmanaged hosts") : 0;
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
		if (add(endpoint.maps[MAP_WINDOWS], &key, &value, BPF_NOEXIST) && errno != EEXIST)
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

static void make_current(u32 current)
{
	__atomic_store_n(&endpoint.state->current, current, __ATOMIC_SEQ_CST);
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
	if (kernel_wait_for_programs())
		return -1;
	prune_generations(false);
	if (endpoint_counts_prune(&first_count))
		return fail_errno("cannot read the flows' sequence counters");
	memset(config, 0, sizeof(*config));
	config->generation = old ? old->generation + 1 : 1;
	take_lease(config, old, lease);
	if (put_settings(config, bundle) || put_devices(config, bundle) || put_unmanaged(config, bundle) ||
	    put_epochs(config, bundle) || put_counters(bundle, first_count) || restore_heads(config, heads)) {
		prune_generations(true);
		return -1;
	}
	make_current(next);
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
	make_current(0);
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
