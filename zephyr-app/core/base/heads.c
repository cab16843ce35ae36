/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* docs/formats.md has the layout, and docs/sleeping.md the budget. */
#include "heads.h"
#include "bundle.h"

#ifdef CONFIG_HOPPER_FOLLOW

enum { VERSION = 1, EPOCH_AT = 8, FAMILY_AT = 12, ADDRESS_AT = 14, HEADS_AT = 30 };
enum { RECEIVER_AT = 6, INSTANCE_AT = 10, SEQUENCE_AT = 12, HEAD_LEN = 20 };

/* In bytes of flash. */
enum {
	AT_START = 4096,
	/* Only for quiet flows, so that a busy one cannot use up the protection of a rare command.
	 */
	RESERVE = 1024,
	/* What NVS adds to a setting. */
	OVERHEAD = 10,
};

enum { QUIET_MINUTES = 5, MINUTE = 60000, DAY = 24 * 60 * MINUTE };

#define A_DAY (1024ull * CONFIG_HOPPER_REPLAY_KIB_A_DAY)

static u8 record[HEADS_AT + CONFIG_HOPPER_FLOWS_PER_SENDER * CONFIG_HOPPER_INSTANCES * HEAD_LEN +
		 HOPPER_CHECKSUM_LEN];

/* The budget in bytes, times a day's milliseconds so that nothing is rounded away. */
static u64 credit = (u64)AT_START * DAY, credited_at;

static bool spend(size_t bytes, size_t reserve)
{
	u64 now = hopper_uptime(), most = (AT_START + A_DAY) * DAY;

	credit += (now - credited_at < DAY ? now - credited_at : DAY) * A_DAY;
	credit = credit < most ? credit : most;
	credited_at = now;
	if (credit < (u64)(bytes + reserve) * DAY) {
		return false;
	}
	credit -= (u64)bytes * DAY;
	return true;
}

static const char *name_of(u32 place)
{
	static char name[] = "hopper/heads/000";

	for (char *digit = name + sizeof(name) - 2; *digit != '/'; digit--, place /= 10) {
		*digit = '0' + place % 10;
	}
	return name;
}

/* Returns the length, without the checksum. */
static size_t pack(const struct hopper_sender *sender)
{
	u8 *head = record + HEADS_AT;

	memcpy(record, "HOPH", 4);
	hopper_put_be(32, record + 4, VERSION << 16);
	hopper_put_be(32, record + EPOCH_AT, sender->epoch);
	record[FAMILY_AT] = sender->family;
	record[FAMILY_AT + 1] = sender->free_bits;
	memcpy(record + ADDRESS_AT, sender->address, sizeof(sender->address));
	for (int i = 0; i < CONFIG_HOPPER_FLOWS_PER_SENDER; i++) {
		const struct hopper_inbound *flow = &sender->flows[i];

		for (int j = 0; j < flow->instance_count; j++, head += HEAD_LEN) {
			memcpy(head, flow->service, sizeof(flow->service));
			hopper_put_be(32, head + RECEIVER_AT, flow->receiver);
			hopper_put_be(16, head + INSTANCE_AT, flow->instances[j]);
			hopper_put_be(64, head + SEQUENCE_AT, flow->windows[j].head);
		}
	}
	return head - record;
}

static bool store(struct hopper_sender *sender, u32 place, size_t reserve, bool in_any_case)
{
	size_t len = pack(sender);

	if (!spend(len + HOPPER_CHECKSUM_LEN + OVERHEAD, reserve) && !in_any_case) {
		return false;
	}
	hopper_put_be(32, record + len, hopper_crc32(record, len));
	return hopper_setting_write(name_of(place), record, len + HOPPER_CHECKSUM_LEN);
}

void hopper_heads_moved(struct hopper_sender *sender, u32 place, u32 flow)
{
	u16 minute = (u32)hopper_uptime() / MINUTE;
	bool is_busy = (u16)(sender->quiet_from[flow] - minute - 1) < QUIET_MINUTES;

	sender->quiet_from[flow] = minute + QUIET_MINUTES;
	sender->is_unstored = !store(sender, place, is_busy ? RESERVE : 0, false);
}

void hopper_heads_owe(struct hopper_sender *sender)
{
	sender->is_unstored = true;
}

bool hopper_heads_store(struct hopper_sender *sender, u32 place, bool in_any_case)
{
	if (sender->is_unstored) {
		sender->is_unstored = !store(sender, place, RESERVE, in_any_case);
	}
	return !sender->is_unstored;
}

/* The heads of one flow follow each other. */
static void unpack(struct hopper_sender *sender, const u8 *end)
{
	struct hopper_inbound *flow = sender->flows;

	for (const u8 *head = record + HEADS_AT; head < end; head += HEAD_LEN) {
		if (flow->instance_count && memcmp(head, head - HEAD_LEN, INSTANCE_AT) &&
		    ++flow == sender->flows + CONFIG_HOPPER_FLOWS_PER_SENDER) {
			return;
		}
		if (flow->instance_count < CONFIG_HOPPER_INSTANCES) {
			memcpy(flow->service, head, sizeof(flow->service));
			flow->receiver = hopper_get_be(32, head + RECEIVER_AT);
			flow->instances[flow->instance_count] =
				hopper_get_be(16, head + INSTANCE_AT);
			hopper_window_restore(&flow->windows[flow->instance_count++],
					      hopper_get_be(64, head + SEQUENCE_AT));
		}
	}
}

void hopper_heads_read(struct hopper_sender *sender, u32 place)
{
	size_t len = hopper_setting_read(name_of(place), record, sizeof(record));

	if (len < HEADS_AT + HOPPER_CHECKSUM_LEN || len > sizeof(record)) {
		return;
	}
	len -= HOPPER_CHECKSUM_LEN;
	if (memcmp(record, "HOPH", 4) || hopper_get_be(32, record + 4) != VERSION << 16 ||
	    (len - HEADS_AT) % HEAD_LEN ||
	    hopper_get_be(32, record + len) != hopper_crc32(record, len)) {
		return;
	}
	sender->epoch = hopper_get_be(32, record + EPOCH_AT);
	sender->family = record[FAMILY_AT];
	sender->free_bits = record[FAMILY_AT + 1];
	memcpy(sender->address, record + ADDRESS_AT, sizeof(sender->address));
	unpack(sender, record + len);
}

void hopper_heads_remove(u32 place)
{
	if (hopper_setting_read(name_of(place), record, sizeof(record))) {
		hopper_setting_write(name_of(place), NULL, 0);
	}
}

#endif
