// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A bundle in the kernel: its bytes, and sorted indices into them. */
#include <linux/bsearch.h>
#include <linux/slab.h>
#include <linux/sort.h>

#include "keyring.h"
#include "tag.h"

static int compare_entries(const void *a, const void *b)
{
	const struct hopper_entry *left = a, *right = b;

	return memcmp(left->record, right->record, sizeof(struct hopper_flow));
}

static int index_records(struct hopper_index *index, struct hopper_records records, enum hopper_record_type type,
			 u32 count)
{
	index->entries = kvcalloc(count, sizeof(*index->entries), GFP_KERNEL);
	if (!index->entries)
		return -ENOMEM;
	for (; index->count < count; index->count++)
		index->entries[index->count].record = hopper_records_next(&records, type);
	sort(index->entries, count, sizeof(*index->entries), compare_entries, NULL);
	return 0;
}

const struct hopper_entry *hopper_index_find(const struct hopper_index *index, const struct hopper_flow *flow)
{
	const struct hopper_entry wanted = { .record = (const u8 *)flow };

	return __inline_bsearch(&wanted, index->entries, index->count, sizeof(wanted), compare_entries);
}

bool hopper_keyring_has_address(const struct hopper_keyring *keyring, u8 family, const u8 *address)
{
	for (u32 i = 0; i < keyring->summary.address_count; i++)
		if (hopper_address_is(&keyring->addresses[i], family, address))
			return true;
	return false;
}

const u8 *hopper_epoch_receiver_keys(const struct hopper_epoch *epoch, u8 family, const u8 *address)
{
	for (u32 i = 0; i < epoch->summary->receivers; i++) {
		const struct hopper_address *ours = hopper_epoch_address(epoch, i);

		if (hopper_address_is(ours, family, address))
			return epoch->receivers[i] + sizeof(*ours);
	}
	return NULL;
}

/* The number alone does not prove it: another domain, or a copy of this one's state, can have the same. */
bool hopper_epoch_continues(const struct hopper_epoch *old, const struct hopper_epoch *new)
{
	const struct hopper_params *params = &old->summary->params;

	if (old->summary->number != new->summary->number || memcmp(params, &new->summary->params, sizeof(*params)))
		return false;
	for (u32 i = 0; i < old->summary->receivers; i++) {
		const struct hopper_address *address = hopper_epoch_address(old, i);
		const u8 *keys = hopper_epoch_receiver_keys(new, address->family, address->bytes);

		if (keys && memcmp(keys, old->receivers[i] + sizeof(*address), params->macs * HOPPER_KEY_LEN))
			return false;
	}
	return true;
}

static int index_epoch(struct hopper_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records)
{
	struct hopper_records receivers = records;

	epoch->summary = summary;
	for (u32 i = 0; i < summary->receivers; i++)
		epoch->receivers[i] = hopper_records_next(&receivers, HOPPER_RECORD_RECEIVER);
	return index_records(&epoch->flows, records, HOPPER_RECORD_FLOW, summary->flows) ?:
		       index_records(&epoch->revoked, records, HOPPER_RECORD_REVOKED, summary->revoked);
}

static void read_addresses(struct hopper_keyring *keyring, struct hopper_records settings)
{
	struct hopper_records addresses = settings;
	const u8 *source = hopper_records_next(&settings, HOPPER_RECORD_SOURCE);

	for (u32 i = 0; i < keyring->summary.address_count; i++)
		memcpy(&keyring->addresses[i], hopper_records_next(&addresses, HOPPER_RECORD_ADDRESS),
		       sizeof(keyring->addresses[i]));
	if (source)
		memcpy(&keyring->source, source, sizeof(keyring->source));
}

struct hopper_keyring *hopper_keyring_create(u8 *bytes, size_t len, const char **error)
{
	struct hopper_keyring *keyring = kzalloc(sizeof(*keyring), GFP_KERNEL);
	struct hopper_bundle bundle;
	int err = -EBADMSG;

	if (!keyring) {
		kvfree_sensitive(bytes, len);
		return ERR_PTR(-ENOMEM);
	}
	keyring->bytes = bytes;
	keyring->len = len;
	*error = hopper_bundle_parse(&bundle, bytes, len);
	if (*error)
		goto err_destroy;

	keyring->summary = bundle.summary;
	read_addresses(keyring, bundle.settings);
	for (u32 i = 0; i < keyring->summary.epoch_count; i++) {
		const struct hopper_epoch_summary *summary = &keyring->summary.epochs[i];

		err = index_epoch(&keyring->epochs[!summary->sends], summary, bundle.records[i]);
		if (err)
			goto err_destroy;
	}
	return keyring;

err_destroy:
	hopper_keyring_destroy(keyring);
	return ERR_PTR(err);
}

void hopper_keyring_destroy(struct hopper_keyring *keyring)
{
	hopper_for_each_epoch(epoch, keyring) {
		kvfree(epoch->flows.entries);
		kvfree(epoch->revoked.entries);
	}
	kvfree_sensitive(keyring->bytes, keyring->len);
	kfree(keyring);
}
