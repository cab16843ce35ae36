/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A refill brings only the keys of a bundle that is otherwise like the one in force. docs/channel.md has its bytes. */
#ifndef HOPPER_REFILL_H
#define HOPPER_REFILL_H

#include "bundle.h"

enum {
	HOPPER_REFILL_VERSION = 1,
	HOPPER_REFILL_NOTE_AT = 20,
	/* In the contents of an epoch's record. */
	HOPPER_EPOCH_PARAMS_AT = 4,
	HOPPER_EPOCH_PARAMS_LEN = 3,
};

/* What a refill takes from the bundle in force. */
struct hopper_outline {
	struct hopper_records settings; /* but for the note */
	struct hopper_records epoch; /* the newest */
	struct hopper_records control;
	const u8 *params;
};

/* False for a bundle that has no data epoch or no control epoch. */
HOPPER_INLINE bool hopper_outline_read(struct hopper_outline *outline, const struct hopper_bundle *bundle)
{
	const struct hopper_summary *summary = &bundle->summary;
	struct hopper_records settings = bundle->settings;
	const u8 *note = hopper_records_next(&settings, HOPPER_RECORD_NOTE);

	if (!summary->epoch_count || !summary->control_count)
		return false;
	outline->settings = bundle->settings;
	if (note && settings.next == settings.end)
		outline->settings.end = note - HOPPER_RECORD_HEADER_LEN;
	outline->epoch = bundle->records[summary->epoch_count - 1];
	outline->params = outline->epoch.next - HOPPER_EPOCH_RECORD_LEN + HOPPER_EPOCH_PARAMS_AT;
	outline->control.next = outline->epoch.end;
	outline->control.end = bundle->control_records[summary->control_count - 1].end;
	return true;
}

HOPPER_INLINE u32 hopper_whole_len(const u8 *record)
{
	return HOPPER_RECORD_HEADER_LEN + hopper_get_be(16, record + 2);
}

/* The bytes of a data epoch's record that come before its keys. */
HOPPER_INLINE u32 hopper_keyless_len(const u8 *record)
{
	switch (hopper_get_be(16, record)) {
	case HOPPER_RECORD_RECEIVER:
		return HOPPER_RECORD_HEADER_LEN + sizeof(struct hopper_address);
	case HOPPER_RECORD_GROUP:
		return HOPPER_RECORD_HEADER_LEN + sizeof(struct hopper_address) + sizeof(u32);
	case HOPPER_RECORD_FLOW:
		return HOPPER_RECORD_HEADER_LEN + sizeof(struct hopper_flow);
	default:
		return hopper_whole_len(record);
	}
}

HOPPER_INLINE u64 hopper_fnv(u64 sum, const u8 *bytes, size_t len)
{
	while (len--)
		sum = (sum ^ *bytes++) * 0x100000001b3;
	return sum;
}

/* Tells the controller whether a refill will do. It is 0 for a bundle that has no outline. */
HOPPER_INLINE u64 hopper_outline_sum(const struct hopper_bundle *bundle)
{
	struct hopper_outline outline;
	u64 sum = 0xcbf29ce484222325;

	if (!hopper_outline_read(&outline, bundle))
		return 0;
	sum = hopper_fnv(sum, outline.settings.next, outline.settings.end - outline.settings.next);
	sum = hopper_fnv(sum, outline.params, HOPPER_EPOCH_PARAMS_LEN);
	for (const u8 *record = outline.epoch.next; record < outline.epoch.end; record += hopper_whole_len(record))
		sum = hopper_fnv(sum, record, hopper_keyless_len(record));
	return hopper_fnv(sum, outline.control.next, outline.control.end - outline.control.next);
}

/* The refill waits at the end of the buffer, while the bundle grows from its start. */
struct hopper_filling {
	u8 *made;
	u8 *unread;
	u8 *end;
	const char *error;
};

HOPPER_INLINE void hopper_fill_from(struct hopper_filling *filling, const u8 *bytes, size_t len)
{
	if (!filling->error && len > (size_t)(filling->unread - filling->made))
		filling->error = "the refilled bundle is too large for this node";
	if (filling->error)
		return;
	memcpy(filling->made, bytes, len);
	filling->made += len;
}

HOPPER_INLINE void hopper_fill_on(struct hopper_filling *filling, size_t len)
{
	if (!filling->error && len > (size_t)(filling->end - filling->unread))
		filling->error = "damaged: the refill is cut short";
	if (filling->error)
		return;
	memmove(filling->made, filling->unread, len);
	filling->made += len;
	filling->unread += len;
}

HOPPER_INLINE void hopper_fill_header(struct hopper_filling *filling, u16 type, u16 len)
{
	u8 header[HOPPER_RECORD_HEADER_LEN];

	hopper_put_be(16, header, type);
	hopper_put_be(16, header + 2, len);
	hopper_fill_from(filling, header, sizeof(header));
}

HOPPER_INLINE void hopper_fill_epoch(struct hopper_filling *filling, const struct hopper_outline *outline)
{
	hopper_fill_header(filling, HOPPER_RECORD_EPOCH, HOPPER_EPOCH_RECORD_LEN);
	hopper_fill_on(filling, HOPPER_EPOCH_PARAMS_AT);
	hopper_fill_from(filling, outline->params, HOPPER_EPOCH_PARAMS_LEN);
	hopper_fill_on(filling, 1);
	for (const u8 *record = outline->epoch.next; record < outline->epoch.end; record += hopper_whole_len(record)) {
		hopper_fill_from(filling, record, hopper_keyless_len(record));
		hopper_fill_on(filling, hopper_whole_len(record) - hopper_keyless_len(record));
	}
}

HOPPER_INLINE bool hopper_is_refill(const u8 *bytes, size_t len)
{
	return len >= HOPPER_REFILL_NOTE_AT && !memcmp(bytes, "HOPR", 4);
}

/*
 * Turns the refill into its bundle, in a buffer of `room` bytes. Returns null, or what is wrong. The bundle ends with
 * the controller's checksum, so parsing it shows whether it is the one that the controller meant.
 */
HOPPER_INLINE const char *hopper_refill(u8 *bytes, size_t *len, size_t room, const struct hopper_bundle *old)
{
	struct hopper_filling filling = { bytes, bytes + room - *len + HOPPER_REFILL_NOTE_AT, bytes + room, NULL };
	u32 note_len = hopper_get_be(16, bytes + 6);
	u8 preamble[HOPPER_PREAMBLE_LEN], checksum[HOPPER_CHECKSUM_LEN];
	struct hopper_outline outline;

	if (hopper_get_be(16, bytes + 4) != HOPPER_REFILL_VERSION)
		return "it has a format that this version does not know";
	if (!old || !hopper_outline_read(&outline, old))
		return "it is a refill, and this node has nothing to refill";
	memcpy(preamble, outline.settings.next - sizeof(preamble), sizeof(preamble));
	memcpy(preamble + sizeof(preamble) - sizeof(u64), bytes + 8, sizeof(u64));
	memcpy(checksum, bytes + 16, sizeof(checksum));
	memmove(filling.unread, bytes + HOPPER_REFILL_NOTE_AT, *len - HOPPER_REFILL_NOTE_AT);

	hopper_fill_from(&filling, preamble, sizeof(preamble));
	hopper_fill_from(&filling, outline.settings.next, outline.settings.end - outline.settings.next);
	if (note_len)
		hopper_fill_header(&filling, HOPPER_RECORD_NOTE, note_len);
	hopper_fill_on(&filling, note_len);
	while (!filling.error && filling.unread < filling.end)
		hopper_fill_epoch(&filling, &outline);
	hopper_fill_from(&filling, outline.control.next, outline.control.end - outline.control.next);
	hopper_fill_from(&filling, checksum, sizeof(checksum));

	*len = filling.made - bytes;
	hopper_wipe(filling.made, room - *len);
	if (!filling.error)
		hopper_put_be(32, bytes + 8, *len);
	return filling.error;
}

#endif
