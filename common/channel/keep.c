// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "keep.h"
#include "refill.h"

enum { KEEP_LEN = HOPPER_RECORD_HEADER_LEN + 5, KEEP_ALL = 0 };
enum { EPOCH_LEN = HOPPER_RECORD_HEADER_LEN + HOPPER_EPOCH_RECORD_LEN };

static bool names_node(const u8 *value, u32 len, const struct hopper_summary *summary)
{
	return len == strlen(summary->node) && !memcmp(value, summary->node, len);
}

/* The records of the epochs that `number` stands for, with their own in front. Empty if there are none. */
static struct hopper_records find_kept(const struct hopper_bundle *old, u32 number)
{
	struct hopper_records kept = { NULL, NULL };

	for (u32 i = 0; old && i < old->summary.epoch_count; i++) {
		if (number != KEEP_ALL && number != old->summary.epochs[i].number)
			continue;
		if (!kept.next)
			kept.next = old->records[i].next - EPOCH_LEN;
		kept.end = old->records[i].end;
	}
	return kept;
}

static bool is_sent_with(const struct hopper_records *epoch)
{
	return epoch->next && epoch->next[EPOCH_LEN - 1];
}

static bool is_encrypted_flow(const u8 *record)
{
	return hopper_get_be(16, record) == HOPPER_RECORD_FLOW &&
	       record[HOPPER_RECORD_HEADER_LEN + offsetof(struct hopper_flow, flags)] & HOPPER_ENCRYPTED;
}

/* Returns how many bytes it copies. With a null `to` it only counts them. */
static size_t copy_kept(u8 *to, struct hopper_records kept, bool with_encrypted)
{
	size_t len = 0;

	for (size_t size; kept.next != kept.end; kept.next += size) {
		size = HOPPER_RECORD_HEADER_LEN + hopper_get_be(16, kept.next + 2);
		if (!with_encrypted && is_encrypted_flow(kept.next))
			continue;
		if (to)
			memcpy(to + len, kept.next, size);
		len += size;
	}
	return len;
}

/* Replaces the record at `*at`, and moves `*at` past what has taken its place. */
static const char *splice(u8 *bytes, size_t *len, size_t room, size_t *at, const struct hopper_bundle *old)
{
	u8 *record = bytes + *at, sends = record[KEEP_LEN - 1];
	u32 number = hopper_get_be(32, record + HOPPER_RECORD_HEADER_LEN);
	struct hopper_records kept = find_kept(old, number);
	/* A sender tries encrypted flows first, so they would hold it in the epoch that it is told to leave. */
	bool with_encrypted = number == KEEP_ALL || sends || !is_sent_with(&kept);
	size_t size = copy_kept(NULL, kept, with_encrypted), new_len = *len - KEEP_LEN + size;

	if (!size && number != KEEP_ALL)
		return "it keeps an epoch that this node does not have";
	if (new_len > room || new_len > HOPPER_BUNDLE_MAX)
		return "with the epochs that it keeps, it is too large for this node";
	memmove(record + size, record + KEEP_LEN, *len - *at - KEEP_LEN);
	if (size)
		copy_kept(record, kept, with_encrypted);
	else
		hopper_wipe(bytes + new_len, KEEP_LEN);
	if (number != KEEP_ALL)
		record[EPOCH_LEN - 1] = sends;
	*len = new_len;
	*at += size;
	return NULL;
}

const char *hopper_bundle_resolve(u8 *bytes, size_t *len, size_t room, const struct hopper_bundle *old)
{
	const char *error = hopper_is_refill(bytes, *len) ? hopper_refill(bytes, len, room, old) : NULL;
	size_t at = HOPPER_PREAMBLE_LEN, checked;
	bool ours = false, changed = false;

	error = error ?: hopper_bundle_check_frame(bytes, *len);
	while (!error && at < *len - HOPPER_CHECKSUM_LEN) {
		u32 type = hopper_get_be(16, bytes + at), size = hopper_get_be(16, bytes + at + 2);

		if (*len - HOPPER_CHECKSUM_LEN - at < HOPPER_RECORD_HEADER_LEN + size ||
		    (type == HOPPER_RECORD_KEEP && HOPPER_RECORD_HEADER_LEN + size != KEEP_LEN))
			return "damaged: a record is not valid";
		if (type == HOPPER_RECORD_NODE && old)
			ours = names_node(bytes + at + HOPPER_RECORD_HEADER_LEN, size, &old->summary) &&
			       !memcmp(bytes + 12, old->summary.domain_id, sizeof(old->summary.domain_id));
		if (type == HOPPER_RECORD_KEEP) {
			error = splice(bytes, len, room, &at, ours ? old : NULL);
			changed = true;
		} else {
			at += HOPPER_RECORD_HEADER_LEN + size;
		}
	}
	if (error || !changed)
		return error;
	checked = *len - HOPPER_CHECKSUM_LEN;
	hopper_put_be(32, bytes + 8, *len);
	hopper_put_be(32, bytes + checked, hopper_crc32(bytes, checked));
	return NULL;
}
