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

static int index_records(struct hopper_index *index, struct hopper_records records, enum hopper_record_type type,
			 u32 count, cmp_func_t compare)
{
	index->entries = kvcalloc(count, sizeof(*index->entries), GFP_KERNEL);
	if (!index->entries)
		return -ENOMEM;
	for (; index->count < count; index->count++)
		index->entries[index->count].record = hopper_records_next(&records, type);
	sort(index->entries, count, sizeof(*index->entries), compare, NULL);
	return 0;
}

const struct hopper_entry *hopper_index_find(const struct hopper_index *index, const struct hopper_flow *flow)
{
	const struct hopper_entry wanted = { .record = (const u8 *)flow };

	return __inline_bsearch(&wanted, index->entries, index->count, sizeof(wanted), compare_flows);
}

static const struct hopper_entry *find_address(const struct hopper_index *index, u8 family, const u8 *bytes)
{
	struct hopper_address address = { family };
	const struct hopper_entry wanted = { .record = (const u8 *)&address };

	hopper_copy16(address.bytes, bytes);
	return __inline_bsearch(&wanted, index->entries, index->count, sizeof(wanted), compare_addresses);
}

bool hopper_keyring_has_address(const struct hopper_keyring *keyring, u8 family, const u8 *address)
{
	for (u32 i = 0; i < keyring->summary.address_count; i++)
		if (hopper_address_is(&keyring->addresses[i], family, address))
			return true;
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
	return find_address(&keyring->unready, flow->family, flow->receiver);
}

static bool find_share(const struct hopper_epoch *epoch, u8 family, const u8 *address, struct hopper_share *share)
{
	const struct hopper_entry *entry =
		find_address(&epoch->receivers, family, address) ?: find_address(&epoch->groups, family, address);

	if (entry)
		hopper_share_read(share, entry->record, &epoch->summary->params);
	return entry;
}

bool hopper_epoch_share(const struct hopper_epoch *epoch, const struct hopper_flow *flow, struct hopper_share *share)
{
	return find_share(epoch, flow->family, flow->receiver, share);
}

static bool keys_agree(const struct hopper_index *old, const struct hopper_epoch *new)
{
	struct hopper_share was, is;

	for (const struct hopper_entry *entry = old->entries; entry < old->entries + old->count; entry++) {
		hopper_share_read(&was, entry->record, &new->summary->params);
		if (find_share(new, entry->record[0], entry->record + 1, &is) && is.mask == was.mask &&
		    memcmp(is.keys, was.keys, is.count * HOPPER_KEY_LEN))
			return false;
	}
	return true;
}

/* The number alone does not prove it: another domain, or a copy of this one's state, can have the same. */
bool hopper_epoch_continues(const struct hopper_epoch *old, const struct hopper_epoch *new)
{
	const struct hopper_params *params = &old->summary->params;

	return old->summary->number == new->summary->number &&
	       !memcmp(params, &new->summary->params, sizeof(*params)) && keys_agree(&old->receivers, new) &&
	       keys_agree(&old->groups, new);
}

static int index_epoch(struct hopper_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records)
{
	int err;

	epoch->summary = summary;
	err = index_records(&epoch->receivers, records, HOPPER_RECORD_RECEIVER, summary->receivers, compare_addresses);
	err = err ?: index_records(&epoch->groups, records, HOPPER_RECORD_GROUP, summary->groups, compare_addresses);
	err = err ?: index_records(&epoch->flows, records, HOPPER_RECORD_FLOW, summary->flows, compare_flows);
	return err ?: index_records(&epoch->revoked, records, HOPPER_RECORD_REVOKED, summary->revoked, compare_flows);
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
	keyring->legacy_senders = bundle.legacy_senders;
	read_addresses(keyring, bundle.settings);
	err = index_records(&keyring->unready, bundle.settings, HOPPER_RECORD_UNREADY, keyring->summary.unready_count,
			    compare_addresses);
	if (err)
		goto err_destroy;
	for (u32 i = 0; i < keyring->summary.epoch_count; i++) {
		const struct hopper_epoch_summary *summary = &keyring->summary.epochs[i];

		keyring->longest_tag = max(keyring->longest_tag, summary->params.tag_len);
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
		kvfree(epoch->receivers.entries);
		kvfree(epoch->groups.entries);
		kvfree(epoch->flows.entries);
		kvfree(epoch->revoked.entries);
	}
	kvfree(keyring->unready.entries);
	kvfree_sensitive(keyring->bytes, keyring->len);
	kfree(keyring);
}
