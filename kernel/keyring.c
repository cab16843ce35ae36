// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A bundle in the kernel: its bytes, and sorted indices into them. */
#include <linux/bsearch.h>
#include <linux/slab.h>
#include <linux/sort.h>

#include "keyring.h"
#include "tag.h"

static int compare_flows(const void *a, const void *b)
{
	const struct hopper_entry *left = a, *right = b;

	return memcmp(left->record, right->record, sizeof(struct hopper_flow));
}

static int compare_addresses(const void *a, const void *b)
{
	const struct hopper_entry *left = a, *right = b;

	return memcmp(left->record, right->record, sizeof(struct hopper_address));
}

static int compare_networks(const void *a, const void *b)
{
	const struct hopper_entry *left = a, *right = b;

	return memcmp(left->record, right->record, sizeof(struct hopper_network));
}

/* Equal if the first one's receiver lies in the second one's. */
static int compare_peers(const void *a, const void *b)
{
	enum { RECEIVER_AT = offsetof(struct hopper_flow, receiver) };
	const u8 *left = ((const struct hopper_entry *)a)->record, *right = ((const struct hopper_entry *)b)->record;

	return left[0] - right[0] ?:
				    hopper_prefix_order(left[0], left + RECEIVER_AT, right + RECEIVER_AT,
							right[offsetof(struct hopper_flow, receiver_free)]);
}

/* Equal if the first, which is a flow, goes to an address in the record's prefix. */
static int compare_unready(const void *a, const void *b)
{
	const struct hopper_flow *flow = (const void *)((const struct hopper_entry *)a)->record;

	return hopper_record_order(flow->family, flow->receiver, ((const struct hopper_entry *)b)->record);
}

/* The clear flows sort apart, where no search for an encrypted one ends. */
static int compare_pairs(const void *a, const void *b)
{
	enum { ENDS_AT = offsetof(struct hopper_flow, receiver) };
	const u8 *left = ((const struct hopper_entry *)a)->record, *right = ((const struct hopper_entry *)b)->record;

	return (left[1] & HOPPER_ENCRYPTED) - (right[1] & HOPPER_ENCRYPTED) ?:
		       left[0] - right[0]				    ?:
		       memcmp(left + ENDS_AT, right + ENDS_AT, sizeof(struct hopper_flow) - ENDS_AT);
}

static int index_records(struct hopper_index *index, struct hopper_records records, enum hopper_record_type type,
			 cmp_func_t compare)
{
	struct hopper_records counted = records;
	u32 count = 0;

	while (hopper_records_next(&counted, type))
		count++;
	index->entries = kvcalloc(count, sizeof(*index->entries), GFP_KERNEL);
	if (!index->entries)
		return -ENOMEM;
	for (; index->count < count; index->count++)
		index->entries[index->count].record = hopper_records_next(&records, type);
	if (compare)
		sort(index->entries, count, sizeof(*index->entries), compare, NULL);
	return 0;
}

static __always_inline const struct hopper_entry *find(const struct hopper_index *index, const void *record,
						       cmp_func_t compare)
{
	const struct hopper_entry wanted = { .record = record };

	return __inline_bsearch(&wanted, index->entries, index->count, sizeof(wanted), compare);
}

const struct hopper_entry *hopper_index_find(const struct hopper_index *index, const struct hopper_flow *flow)
{
	return find(index, flow, compare_flows);
}

static const struct hopper_entry *find_address(const struct hopper_index *index, u8 family, const u8 *bytes)
{
	struct hopper_address address = { family };

	hopper_copy16(address.bytes, bytes);
	return find(index, &address, compare_addresses);
}

const struct hopper_epoch *hopper_keyring_epoch(const struct hopper_keyring *keyring, u8 id)
{
	hopper_for_each_epoch(epoch, keyring)
		if (hopper_epoch_id(epoch->summary->number, false) == id)
			return epoch;
	return NULL;
}

void hopper_epoch_cut(const struct hopper_epoch *epoch, const struct hopper_flow *flow, struct hopper_flow *keyed)
{
	const struct hopper_entry *peer = find(&epoch->peers, flow, compare_peers);

	*keyed = *flow;
	if (!peer)
		return;
	keyed->receiver_free = peer->record[offsetof(struct hopper_flow, receiver_free)];
	hopper_cut_address(keyed->receiver, keyed->family, keyed->receiver_free);
}

bool hopper_keyring_has_address(const struct hopper_keyring *keyring, u8 family, const u8 *address)
{
	for (u32 i = 0; i < keyring->summary.address_count; i++)
		if (hopper_address_is(&keyring->addresses[i], family, address))
			return true;
	return false;
}

/* A star at the end of a name stands for any rest. */
bool hopper_keyring_names(const struct hopper_keyring *keyring, const char *interface)
{
	for (u32 i = 0; i < keyring->interfaces.count; i++) {
		const char *name = (const char *)keyring->interfaces.entries[i].record;
		u32 len = hopper_record_len(keyring->interfaces.entries[i].record),
		    exact = len - (name[len - 1] == '*');

		if (!strncmp(name, interface, exact) && (exact < len || !interface[len]))
			return true;
	}
	return false;
}

bool hopper_keyring_guards_alike(const struct hopper_keyring *old, const struct hopper_keyring *new)
{
	if (old->interfaces.count != new->interfaces.count)
		return false;
	for (u32 i = 0; i < old->interfaces.count; i++) {
		const u8 *was = old->interfaces.entries[i].record, *is = new->interfaces.entries[i].record;

		if (hopper_record_len(was) != hopper_record_len(is) || memcmp(was, is, hopper_record_len(is)))
			return false;
	}
	return !memcmp(old->addresses, new->addresses, sizeof(old->addresses));
}

bool hopper_keyring_has_secrets(const struct hopper_keyring *keyring, const struct hopper_flow *flow)
{
	struct hopper_flow pair;

	hopper_for_each_epoch(epoch, keyring) {
		hopper_epoch_cut(epoch, flow, &pair);
		pair.flags = HOPPER_ENCRYPTED;
		if (find(&epoch->pairs, &pair, compare_pairs))
			return true;
	}
	return false;
}

bool hopper_keyring_is_member(const struct hopper_keyring *keyring, const struct hopper_flow *flow)
{
	hopper_for_each_epoch(epoch, keyring)
		if (find_address(&epoch->groups, flow->family, flow->receiver))
			return true;
	return false;
}

bool hopper_keyring_is_unready(const struct hopper_keyring *keyring, const struct hopper_flow *flow)
{
	return find(&keyring->unready, flow, compare_unready);
}

static bool find_share(const struct hopper_epoch *epoch, u8 family, const u8 *address, u8 free_bits,
		       struct hopper_share *share)
{
	struct hopper_network wanted = { .address.family = family, .free_bits = free_bits };
	const struct hopper_entry *entry;

	hopper_copy16(wanted.address.bytes, address);
	if (free_bits)
		entry = find(&epoch->networks, &wanted, compare_networks);
	else
		entry = find(&epoch->receivers, &wanted, compare_addresses) ?:
				find(&epoch->groups, &wanted, compare_addresses);
	if (entry)
		hopper_share_read(share, entry->record, &epoch->summary->params);
	return entry;
}

bool hopper_epoch_share(const struct hopper_epoch *epoch, const struct hopper_flow *flow, struct hopper_share *share)
{
	return find_share(epoch, flow->family, flow->receiver, flow->receiver_free, share);
}

static bool keys_agree(const struct hopper_index *old, const struct hopper_epoch *new, bool of_networks)
{
	struct hopper_share was, is;

	for (const struct hopper_entry *entry = old->entries; entry < old->entries + old->count; entry++) {
		const struct hopper_network *owner = (const void *)entry->record;

		hopper_share_read(&was, entry->record, &new->summary->params);
		if (find_share(new, owner->address.family, owner->address.bytes, of_networks ? owner->free_bits : 0,
			       &is) &&
		    is.mask == was.mask && memcmp(is.keys, was.keys, is.key_count * HOPPER_KEY_LEN))
			return false;
	}
	return true;
}

/* The number alone does not prove it: another domain, or a copy of this one's state, can have the same. */
bool hopper_epoch_continues(const struct hopper_epoch *old, const struct hopper_epoch *new)
{
	const struct hopper_params *params = &old->summary->params;

	return old->summary->number == new->summary->number &&
	       !memcmp(params, &new->summary->params, sizeof(*params)) && keys_agree(&old->receivers, new, false) &&
	       keys_agree(&old->groups, new, false) && keys_agree(&old->networks, new, true);
}

static int index_epoch(struct hopper_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records, const struct hopper_keyring *keyring)
{
	int err;

	epoch->summary = summary;
	err = index_records(&epoch->receivers, records, HOPPER_RECORD_RECEIVER, compare_addresses);
	err = err ?: index_records(&epoch->networks, records, HOPPER_RECORD_NETWORK, compare_networks);
	err = err ?: index_records(&epoch->groups, records, HOPPER_RECORD_GROUP, compare_addresses);
	err = err ?: index_records(&epoch->flows, records, HOPPER_RECORD_FLOW, compare_flows);
	if (!err && keyring->has_networks)
		err = index_records(&epoch->peers, records, HOPPER_RECORD_FLOW, compare_peers);
	if (!err && keyring->encrypted_flows)
		err = index_records(&epoch->pairs, records, HOPPER_RECORD_FLOW, compare_pairs);
	return err ?: index_records(&epoch->revoked, records, HOPPER_RECORD_REVOKED, compare_flows);
}

static void read_addresses(struct hopper_keyring *keyring, struct hopper_records settings)
{
	struct hopper_records addresses = settings;
	const u8 *source = hopper_records_next(&settings, HOPPER_RECORD_SOURCE);

	for (u32 i = 0; i < keyring->summary.address_count; i++) {
		memcpy(&keyring->addresses[i], hopper_records_next(&addresses, HOPPER_RECORD_ADDRESS),
		       sizeof(keyring->addresses[i]));
		keyring->has_mac |= keyring->addresses[i].family == HOPPER_ETHERNET;
	}
	if (source)
		memcpy(&keyring->source, source, sizeof(keyring->source));
}

static int index_bundle(struct hopper_keyring *keyring, const struct hopper_bundle *bundle)
{
	int err;

	keyring->summary = bundle->summary;
	keyring->encrypted_flows = bundle->encrypted_flows;
	keyring->legacy_senders = bundle->legacy_senders;
	keyring->unmanaged = bundle->unmanaged;
	keyring->unmanaged_count = bundle->unmanaged_count;
	keyring->has_networks = hopper_bundle_has(bundle, HOPPER_RECORD_NETWORK);
	read_addresses(keyring, bundle->settings);
	err = index_records(&keyring->unready, bundle->settings, HOPPER_RECORD_UNREADY, compare_addresses);
	err = err ?: index_records(&keyring->interfaces, bundle->settings, HOPPER_RECORD_PROTECTED, NULL);
	for (u32 i = 0; !err && i < keyring->summary.epoch_count; i++) {
		const struct hopper_epoch_summary *summary = &keyring->summary.epochs[i];

		keyring->longest_tag = max(keyring->longest_tag, summary->params.tag_len);
		err = index_epoch(&keyring->epochs[!summary->sends], summary, bundle->records[i], keyring);
	}
	return err;
}

struct hopper_keyring *hopper_keyring_create(u8 *bytes, size_t len, const char **error)
{
	struct hopper_keyring *keyring = kzalloc(sizeof(*keyring), GFP_KERNEL);
	struct hopper_bundle *bundle;
	int err = -ENOMEM;

	if (!keyring) {
		kvfree_sensitive(bytes, len);
		return ERR_PTR(-ENOMEM);
	}
	keyring->bytes = bytes;
	keyring->len = len;
	/* It is larger than a stack frame may be on a 32-bit machine. */
	bundle = kmalloc(sizeof(*bundle), GFP_KERNEL);
	if (!bundle)
		goto err_destroy;
	*error = hopper_bundle_parse(bundle, bytes, len);
	err = *error ? -EBADMSG : index_bundle(keyring, bundle);
	kfree(bundle);
	if (err)
		goto err_destroy;
	return keyring;

err_destroy:
	hopper_keyring_destroy(keyring);
	return ERR_PTR(err);
}

void hopper_keyring_destroy(struct hopper_keyring *keyring)
{
	hopper_for_each_epoch(epoch, keyring) {
		kvfree(epoch->receivers.entries);
		kvfree(epoch->networks.entries);
		kvfree(epoch->groups.entries);
		kvfree(epoch->pairs.entries);
		kvfree(epoch->peers.entries);
		kvfree(epoch->flows.entries);
		kvfree(epoch->revoked.entries);
	}
	kvfree(keyring->unready.entries);
	kvfree(keyring->interfaces.entries);
	kvfree_sensitive(keyring->bytes, keyring->len);
	kfree(keyring);
}
