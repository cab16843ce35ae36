// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "base/state.h"

enum { TRIAL_BUNDLE_AT = BOOT_ID_LEN + 8 };
enum { IDENTIFIER_AT = 2, GENERATION_AT = 10, KEY_AT = 14, IDENTITY_LEN = KEY_AT + HOPPER_SECRET_LEN };

const struct record_kind identity_kind = { "identity", "HOPI" }, trial_kind = { "trial", "HOPT" };
const struct record_kind source_kind = { "source", "HOPA" };

u64 boot_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000ull + now.tv_nsec / 1000000;
}

int read_boot_id(u8 *id)
{
	int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC), result = 0;

	if (file < 0 || read(file, id, BOOT_ID_LEN) != BOOT_ID_LEN)
		result = fail_errno("cannot read the kernel's boot identifier");
	if (file >= 0)
		close(file);
	return result;
}

void held_wipe(struct held *held)
{
	buffer_wipe(&held->file);
	*held = (struct held){};
}

const char *held_parse(struct held *held)
{
	return hopper_bundle_parse(&held->bundle, held->file.bytes, held->file.len);
}

const char *state_read_good(const struct store *store, struct held *good)
{
	const char *error;

	*good = (struct held){};
	if (buffer_read(&good->file, store->folder, LAST_BUNDLE))
		return strerror(store->folder < 0 ? store->error : errno);
	error = held_parse(good);
	if (error)
		held_wipe(good);
	return error;
}

/* A crash can come between storing the bundle that ends a trial and removing the trial. */
static bool follows(const struct held *good, const struct held *trial)
{
	return hopper_bundle_succession(&good->bundle.summary, &trial->bundle.summary) == HOPPER_SUCCEEDS &&
	       (good->file.len != trial->file.len || memcmp(good->file.bytes, trial->file.bytes, good->file.len));
}

bool state_read_trial(const struct store *store, const struct held *good, struct held *trial)
{
	struct buffer *file = &trial->file;
	u8 boot_id[BOOT_ID_LEN];

	*trial = (struct held){};
	if (store_read_record(store, &good->bundle.summary, &trial_kind, file) > 0 && file->len > TRIAL_BUNDLE_AT &&
	    !read_boot_id(boot_id) && !memcmp(file->bytes, boot_id, sizeof(boot_id))) {
		trial->trial_end = hopper_get_be(64, file->bytes + BOOT_ID_LEN);
		buffer_keep(file, TRIAL_BUNDLE_AT, file->len - TRIAL_BUNDLE_AT);
		if (!held_parse(trial) && follows(good, trial))
			return true;
	}
	held_wipe(trial);
	return false;
}

bool state_read_current(const struct store *store, struct held *current)
{
	struct held trial;

	if (state_read_good(store, current))
		return false;
	if (state_read_trial(store, current, &trial)) {
		held_wipe(current);
		*current = trial;
	}
	return true;
}

int state_draft(const struct store *store, const struct held *held, char name[NAME_MAX])
{
	u8 start[TRIAL_BUNDLE_AT];
	struct buffer file;
	int result;

	if (!held->trial_end)
		return store_draft(store, strcpy(name, LAST_BUNDLE), held->file.bytes, held->file.len);
	if (read_boot_id(start) || buffer_reserve(&file))
		return -1;
	hopper_put_be(64, start + BOOT_ID_LEN, held->trial_end);
	buffer_append(&file, start, sizeof(start));
	buffer_append(&file, held->file.bytes, held->file.len);
	record_name(name, &held->bundle.summary, &trial_kind);
	result = record_wrap(&file, &trial_kind) ?: store_draft(store, name, file.bytes, file.len);
	buffer_wipe(&file);
	return result;
}

int state_remove(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind)
{
	char name[NAME_MAX];

	record_name(name, owner, kind);
	return store_remove(store, name);
}

bool state_read_identity(const struct store *store, const struct hopper_summary *owner,
			 struct hopper_identity *identity)
{
	struct buffer stored;
	bool found = store_read_record(store, owner, &identity_kind, &stored) > 0 && stored.len == IDENTITY_LEN;

	if (found && identity) {
		identity->number = hopper_get_be(16, stored.bytes);
		memcpy(identity->identifier, stored.bytes + IDENTIFIER_AT, sizeof(identity->identifier));
		identity->generation = hopper_get_be(32, stored.bytes + GENERATION_AT);
		memcpy(identity->key, stored.bytes + KEY_AT, sizeof(identity->key));
	}
	buffer_wipe(&stored);
	return found;
}

int state_write_identity(const struct store *store, const struct hopper_summary *owner,
			 const struct hopper_identity *identity)
{
	u8 record[IDENTITY_LEN];
	int result;

	hopper_put_be(16, record, identity->number);
	memcpy(record + IDENTIFIER_AT, identity->identifier, sizeof(identity->identifier));
	hopper_put_be(32, record + GENERATION_AT, identity->generation);
	memcpy(record + KEY_AT, identity->key, sizeof(identity->key));
	result = store_write_record(store, owner, &identity_kind, record, sizeof(record));
	explicit_bzero(record, sizeof(record));
	return result;
}
