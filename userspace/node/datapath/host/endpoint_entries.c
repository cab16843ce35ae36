// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/failure.h"
#include "datapath/host/endpoint_entries.h"

/* The kernel takes new entries from a small cache that it refills in its own time, so ENOMEM may soon pass. */
int endpoint_add(int map, const void *key, const void *value, u64 flags)
{
	enum { TRIES = 100, PAUSE_MICROSECONDS = 1000 };
	int result;

	for (int left = TRIES; (result = bpf_map_update_elem(map, key, value, flags)) == -ENOMEM && left; left--)
		usleep(PAUSE_MICROSECONDS);
	return result;
}

static int put(const struct hopper_entry_key *key, struct hopper_entry *entry)
{
	int result = endpoint_add(endpoint.maps[MAP_ENTRIES], key, entry, BPF_ANY);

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
	if (free_bits && endpoint_add(endpoint.maps[MAP_PREFIXES], &key, &free_bits, BPF_ANY))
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
			if (endpoint_add(endpoint.maps[MAP_SENT], flow, &first, BPF_NOEXIST) && errno != EEXIST)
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

int endpoint_entries_put(struct hopper_config *config, const struct hopper_bundle *bundle, u64 first_count)
{
	return put_settings(config, bundle) || put_devices(config, bundle) || put_unmanaged(config, bundle) ||
			       put_epochs(config, bundle) || put_counters(bundle, first_count) ?
		       -1 :
		       0;
}
