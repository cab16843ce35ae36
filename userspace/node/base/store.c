// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/store.h"

#define DRAFT ".new"
#define WAITING_DRAFT ".next"

enum { RECORD_VERSION = 1, RECORD_PREAMBLE = 8, RECORD_CHECKSUM = 4 };

int buffer_reserve(struct buffer *buffer)
{
	void *bytes =
		mmap(NULL, BUFFER_ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	*buffer = (struct buffer){ bytes == MAP_FAILED ? NULL : bytes, 0 };
	if (!buffer->bytes)
		return fail_errno("cannot reserve memory");
	/* Or the first byte would cost 2 MiB. */
	madvise(bytes, BUFFER_ROOM, MADV_NOHUGEPAGE);
	return 0;
}

void buffer_wipe(struct buffer *buffer)
{
	if (buffer->bytes) {
		explicit_bzero(buffer->bytes, buffer->len);
		munmap(buffer->bytes, BUFFER_ROOM);
	}
	*buffer = (struct buffer){};
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t len)
{
	memcpy(buffer->bytes + buffer->len, bytes, len);
	buffer->len += len;
}

void buffer_keep(struct buffer *buffer, size_t at, size_t len)
{
	memmove(buffer->bytes, buffer->bytes + at, len);
	explicit_bzero(buffer->bytes + len, buffer->len - len);
	buffer->len = len;
}

int buffer_read(struct buffer *buffer, int folder, const char *path)
{
	int file = openat(folder, path, O_RDONLY | O_CLOEXEC), error;
	ssize_t got = -1;

	*buffer = (struct buffer){};
	if (file < 0)
		return -1;
	if (!buffer_reserve(buffer))
		while ((got = read(file, buffer->bytes + buffer->len, HOPPER_BUNDLE_MAX + 1 - buffer->len)) > 0)
			buffer->len += got;
	error = got < 0 ? errno : buffer->len > HOPPER_BUNDLE_MAX ? EFBIG : 0;
	close(file);
	if (!error)
		return 0;
	buffer_wipe(buffer);
	errno = error;
	return -1;
}

/* A new folder's name must reach the disk too, or a power cut would take a lease with it. */
static void sync_parent(int folder)
{
	int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (parent >= 0) {
		fsync(parent);
		close(parent);
	}
}

void store_open(struct store *store, const char *path)
{
	bool created = !mkdir(path, 0700);

	store->path = path;
	store->error = created || errno == EEXIST ? 0 : errno;
	store->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store->folder < 0) {
		store->error = store->error ?: errno;
		return;
	}
	if (created)
		sync_parent(store->folder);
	store_lock(store);
}

void store_lock(const struct store *store)
{
	if (store->folder >= 0)
		flock(store->folder, LOCK_EX);
}

void store_peek(struct store *store, const char *path)
{
	store->path = path;
	store->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	store->error = store->folder < 0 ? errno : 0;
}

void store_close(struct store *store)
{
	if (store->folder >= 0)
		close(store->folder);
}

static int write_all(int file, const u8 *bytes, size_t len)
{
	for (ssize_t written; len; bytes += written, len -= written) {
		written = write(file, bytes, len);
		if (written < 0)
			return -1;
	}
	return fsync(file);
}

static bool holds_already(const struct store *store, const char *name, const u8 *bytes, size_t len)
{
	struct buffer old;
	bool same = !buffer_read(&old, store->folder, name) && old.len == len && !memcmp(old.bytes, bytes, len);

	buffer_wipe(&old);
	return same;
}

static int write_draft(const struct store *store, const char *draft, const char *name, const u8 *bytes, size_t len)
{
	int file, result = 0;

	if (store->folder < 0)
		return fail("cannot use the state folder %s: %s", store->path, strerror(store->error));
	unlinkat(store->folder, draft, 0);
	file = openat(store->folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0 || write_all(file, bytes, len)) {
		result = fail_errno("cannot write %s/%s", store->path, name);
		unlinkat(store->folder, draft, 0);
	}
	if (file >= 0)
		close(file);
	return result;
}

static int rename_draft(const struct store *store, const char *draft, const char *name)
{
	int result = 0;

	if (renameat(store->folder, draft, store->folder, name) || fsync(store->folder)) {
		result = fail_errno("cannot write %s/%s", store->path, name);
		unlinkat(store->folder, draft, 0);
	}
	return result;
}

int store_write(const struct store *store, const char *name, const u8 *bytes, size_t len)
{
	/* Spare the flash. */
	if (holds_already(store, name, bytes, len))
		return 0;
	return write_draft(store, DRAFT, name, bytes, len) ?: rename_draft(store, DRAFT, name);
}

int store_draft(const struct store *store, const char *name, const u8 *bytes, size_t len)
{
	return write_draft(store, WAITING_DRAFT, name, bytes, len);
}

int store_commit(const struct store *store, const char *name)
{
	return rename_draft(store, WAITING_DRAFT, name);
}

void store_discard(const struct store *store)
{
	unlinkat(store->folder, WAITING_DRAFT, 0);
	unlinkat(store->folder, DRAFT, 0);
}

int store_remove(const struct store *store, const char *name)
{
	if (store->folder < 0 || faccessat(store->folder, name, F_OK, 0))
		return 0;
	if (unlinkat(store->folder, name, 0) || fsync(store->folder))
		return fail_errno("cannot remove %s/%s", store->path, name);
	return 0;
}

/* Named after their owner, so that namespaces can share a folder and a move to another domain loses nothing. */
void record_name(char name[NAME_MAX], const struct hopper_summary *owner, const struct record_kind *kind)
{
	if (!owner)
		snprintf(name, NAME_MAX, "%s", kind->suffix);
	else
		snprintf(name, NAME_MAX, "%016" PRIx64 "-%08x.%s", hopper_get_be(64, owner->domain_id),
			 hopper_crc32((const u8 *)owner->node, strlen(owner->node)), kind->suffix);
}

int store_read_record(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind,
		      struct buffer *contents)
{
	char name[NAME_MAX];
	size_t checked;
	int result = 0;

	record_name(name, owner, kind);
	if (buffer_read(contents, store->folder, name))
		return store->folder < 0 || errno == ENOENT ? 0 : fail_errno("cannot read %s/%s", store->path, name);
	checked = contents->len - RECORD_CHECKSUM;
	if (contents->len < RECORD_PREAMBLE + RECORD_CHECKSUM || memcmp(contents->bytes, kind->magic, 4) ||
	    hopper_crc32(contents->bytes, checked) != hopper_get_be(32, contents->bytes + checked)) {
		warnx("warning: %s/%s is damaged, and will be replaced", store->path, name);
	} else if (hopper_get_be(16, contents->bytes + 4) != RECORD_VERSION) {
		result = fail("%s/%s has a format that this version does not know", store->path, name);
	} else {
		buffer_keep(contents, RECORD_PREAMBLE, checked - RECORD_PREAMBLE);
		return 1;
	}
	buffer_wipe(contents);
	return result;
}

int record_wrap(struct buffer *contents, const struct record_kind *kind)
{
	size_t checked = RECORD_PREAMBLE + contents->len;

	if (checked + RECORD_CHECKSUM > HOPPER_BUNDLE_MAX)
		return fail("the .%s file would be too large", kind->suffix);
	memmove(contents->bytes + RECORD_PREAMBLE, contents->bytes, contents->len);
	memcpy(contents->bytes, kind->magic, 4);
	hopper_put_be(32, contents->bytes + 4, RECORD_VERSION << 16);
	hopper_put_be(32, contents->bytes + checked, hopper_crc32(contents->bytes, checked));
	contents->len = checked + RECORD_CHECKSUM;
	return 0;
}

int store_write_record(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind,
		       const u8 *bytes, size_t len)
{
	char name[NAME_MAX];
	struct buffer file;
	int result;

	record_name(name, owner, kind);
	if (buffer_reserve(&file))
		return -1;
	buffer_append(&file, bytes, len);
	result = record_wrap(&file, kind) ?: store_write(store, name, file.bytes, file.len);
	buffer_wipe(&file);
	return result;
}
