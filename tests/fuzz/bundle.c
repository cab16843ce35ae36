// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The input is a byte of choices, the bundle in force, and then a bundle or an enrolment that is to follow it. */
#include "channel/enrolment.h"
#include "fuzz.h"
#include "channel/keep.h"
#include "channel/refill.h"

enum choice { AS_IT_IS = 1, NO_ROOM = 2 };

static u32 count(struct hopper_records records, enum hopper_record_type type)
{
	u32 found = 0;

	for (const u8 *record; (record = hopper_records_next(&records, type)); found++)
		assert(record + hopper_record_len(record) <= records.end);
	return found;
}

static void check_shares(struct hopper_records records, enum hopper_record_type type, size_t keys_at,
			 const struct hopper_params *params)
{
	struct hopper_share share;

	for (const u8 *record; (record = hopper_records_next(&records, type));) {
		hopper_share_read(&share, record, params);
		assert(share.count && share.key_count <= HOPPER_MAX_MACS);
		assert(share.keys == record + keys_at);
	}
}

/* Senders look for secrets only if this says that there are some, and only a sealed data epoch has keys for them. */
static u32 count_encrypted(const struct hopper_epoch_summary *epoch, struct hopper_records records)
{
	u32 found = 0;

	for (const u8 *record; (record = hopper_records_next(&records, HOPPER_RECORD_FLOW));)
		found += !!(record[offsetof(struct hopper_flow, flags)] & HOPPER_ENCRYPTED);
	assert(!found || hopper_is_sealed(epoch->params.suite));
	return found;
}

/* Loaders size their tables by the summary, and then fill them from the records with no more checks. */
static void check_epoch(const struct hopper_epoch_summary *epoch, struct hopper_records records)
{
	assert(epoch->params.macs && hopper_key_count(&epoch->params) <= HOPPER_MAX_MACS);
	assert(epoch->params.tag_len <= HOPPER_MAX_TAG);
	assert(count(records, HOPPER_RECORD_ROOT_KEY) == epoch->root_keys && epoch->root_keys <= epoch->params.macs);
	assert(count(records, HOPPER_RECORD_RECEIVER) + count(records, HOPPER_RECORD_NETWORK) == epoch->receivers);
	assert(count(records, HOPPER_RECORD_GROUP) == epoch->groups);
	assert(count(records, HOPPER_RECORD_FLOW) == epoch->flows);
	assert(count(records, HOPPER_RECORD_REVOKED) == epoch->revoked);
	check_shares(records, HOPPER_RECORD_RECEIVER, sizeof(struct hopper_address), &epoch->params);
	check_shares(records, HOPPER_RECORD_NETWORK, sizeof(struct hopper_network), &epoch->params);
	check_shares(records, HOPPER_RECORD_GROUP, sizeof(struct hopper_address) + sizeof(u32), &epoch->params);
}

/* Each record has its own first flow, and a search stays among the records. */
static void check_unmanaged(const struct hopper_bundle *bundle)
{
	assert(count(bundle->settings, HOPPER_RECORD_UNMANAGED) == bundle->unmanaged_count);
	for (u32 i = 0; i < bundle->unmanaged_count; i++) {
		struct hopper_packet packet = {};

		memcpy(&packet.flow, bundle->unmanaged->all[i].first, sizeof(packet.flow));
		assert(!hopper_unmanaged_order(bundle->unmanaged, bundle->unmanaged_count, i, &packet));
		hopper_unmanaged_has(bundle->unmanaged, bundle->unmanaged_count, &packet);
	}
}

static bool parse(struct hopper_bundle *bundle, const u8 *bytes, size_t len)
{
	const struct hopper_summary *summary = &bundle->summary;
	u32 encrypted = 0;

	if (hopper_bundle_parse(bundle, bytes, len))
		return false;
	assert(strlen(summary->domain) < HOPPER_NAME_SIZE && strlen(summary->node) < HOPPER_NAME_SIZE);
	assert(count(bundle->settings, HOPPER_RECORD_ADDRESS) == summary->address_count);
	assert(count(bundle->settings, HOPPER_RECORD_DEVICE) == summary->device_count);
	assert(count(bundle->settings, HOPPER_RECORD_UNREADY) == summary->unready_count);
	assert(count(bundle->settings, HOPPER_RECORD_EXEMPT) == summary->exempt_count);
	assert(count(bundle->settings, HOPPER_RECORD_LINK) == summary->link_count);
	assert(!!count(bundle->settings, HOPPER_RECORD_REPLAY_LIMIT) == summary->limits_replays);
	check_unmanaged(bundle);
	for (u32 i = 0; i < summary->epoch_count; i++) {
		check_epoch(&summary->epochs[i], bundle->records[i]);
		encrypted += count_encrypted(&summary->epochs[i], bundle->records[i]);
	}
	for (u32 i = 0; i < summary->control_count; i++) {
		check_epoch(&summary->control[i], bundle->control_records[i]);
		assert(!count_encrypted(&summary->control[i], bundle->control_records[i]));
	}
	assert(encrypted == bundle->encrypted_flows && hopper_can_read(&HOPPER_OUR_ABILITIES, bundle));
	return true;
}

static void follow(struct input next, const struct hopper_bundle *old, size_t room, u8 choices)
{
	u8 *bytes = copy_of(next, room);
	struct hopper_bundle bundle;
	size_t len = next.len;

	if (old)
		hopper_outline_sum(old);
	if (!(choices & AS_IT_IS) && !hopper_is_refill(bytes, len))
		mend_bundle(bytes, len);
	hopper_bundle_resolve(bytes, &len, next.len + room, old);
	assert(len <= next.len + room);
	if (parse(&bundle, bytes, len) && old)
		hopper_bundle_succession(&old->summary, &bundle.summary);
	free(bytes);
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	struct input next = { bytes, len };
	u8 choices = take_byte(&next);
	struct input first = take_part(&next);
	u8 *in_force = copy_of(first, 0), *file = copy_of(next, 0);
	struct hopper_enrolment enrolment;
	struct hopper_bundle old;

	mend_bundle(in_force, first.len);
	if (!(choices & AS_IT_IS))
		mend_checksum(file, next.len);
	if (next.len >= 64)
		hopper_file_len(file);
	if (!hopper_enrolment_parse(&enrolment, file, next.len))
		next = (struct input){ enrolment.bundle, enrolment.bundle_len };
	follow(next, parse(&old, in_force, first.len) ? &old : NULL, choices & NO_ROOM ? 0 : first.len, choices);
	free(in_force);
	free(file);
	return 0;
}
