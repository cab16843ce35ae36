// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <sys/param.h>

#include "base/domain_time.h"

enum { WRITTEN_AT = BOOT_ID_LEN, NOW_AT = WRITTEN_AT + 8, ISSUED_AT = NOW_AT + 8, SERIAL_AT = ISSUED_AT + 8 };
enum { RECORD_LEN = SERIAL_AT + 8 };

static const struct record_kind time_kind = { "time", "HOPC" };

/* What could not be stored, and the file that it belongs in. */
static struct {
	char name[NAME_MAX];
	u8 record[RECORD_LEN];
} unsaved;

static struct domain_time unpack(const u8 *record)
{
	u8 boot_id[BOOT_ID_LEN];
	bool this_boot = !read_boot_id(boot_id) && !memcmp(record, boot_id, sizeof(boot_id));
	/* How long the machine was off is not known, but all of a later boot has come after the record. */
	u64 since = this_boot ? hopper_get_be(64, record + WRITTEN_AT) : 0, now = boot_time();

	return (struct domain_time){ hopper_get_be(64, record + NOW_AT) + now - MIN(since, now),
				     hopper_get_be(64, record + ISSUED_AT), hopper_get_be(64, record + SERIAL_AT) };
}

struct domain_time domain_time_read(const struct store *store, const struct hopper_summary *owner)
{
	struct domain_time time = {};
	char name[NAME_MAX];
	struct buffer stored;

	record_name(name, owner, &time_kind);
	if (!strcmp(name, unsaved.name))
		return unpack(unsaved.record);
	if (store_read_record(store, owner, &time_kind, &stored) > 0 && stored.len == RECORD_LEN)
		time = unpack(stored.bytes);
	buffer_wipe(&stored);
	return time;
}

void domain_time_write(const struct store *store, const struct hopper_summary *owner, const struct domain_time *time)
{
	u8 *record = unsaved.record;

	read_boot_id(record);
	hopper_put_be(64, record + WRITTEN_AT, boot_time());
	hopper_put_be(64, record + NOW_AT, time->now);
	hopper_put_be(64, record + ISSUED_AT, time->issued);
	hopper_put_be(64, record + SERIAL_AT, time->serial);
	unsaved.name[0] = 0;
	if (store_write_record(store, owner, &time_kind, record, RECORD_LEN))
		record_name(unsaved.name, owner, &time_kind);
}

void domain_time_learn(struct domain_time *time, u64 issued, u64 serial, bool forced)
{
	/* A file may have been long on its way, so it turns the time back only if it shows that the clock was set back.
	 */
	bool set_back = serial > time->serial && issued < time->issued;

	if (!forced && time->now && serial <= time->serial && issued <= time->issued)
		return;
	time->now = forced || set_back ? issued : MAX(time->now, issued);
	time->issued = issued;
	time->serial = forced ? serial : MAX(time->serial, serial);
}
