/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Files: bundles, and what a node keeps in its state folder. */
#ifndef HOPPER_STORE_H
#define HOPPER_STORE_H

#include <limits.h>

#include "bundle.h"
#include "base/failure.h"

#define DEFAULT_STATE "/var/lib/hopper"

enum { BUFFER_ROOM = 4 * HOPPER_BUNDLE_MAX };

struct buffer {
	u8 *bytes;
	size_t len;
};

struct store {
	const char *path;
	int folder; /* locked while it is open; -1 where it cannot be had */
	int error;
};

/* An empty buffer with room for BUFFER_ROOM bytes. It never moves, so no copy of a key is left behind. */
int buffer_reserve(struct buffer *buffer);
void buffer_wipe(struct buffer *buffer);
void buffer_append(struct buffer *buffer, const void *bytes, size_t len);
/* Keeps only these bytes, and wipes the rest. */
void buffer_keep(struct buffer *buffer, size_t at, size_t len);
/* Sets errno and says nothing. */
int buffer_read(struct buffer *buffer, int folder, const char *path);

void store_open(struct store *store, const char *path);
/* For reading one file at a time: it neither creates the folder nor waits for its lock. */
void store_peek(struct store *store, const char *path);
/* Waits for the lock of a folder that was only peeked at. */
void store_lock(const struct store *store);
void store_close(struct store *store);
/* All or nothing, on the disk when it returns, mode 0600. */
int store_write(const struct store *store, const char *name, const u8 *bytes, size_t len);
/* The same in two steps, of which only the first is likely to fail. One draft can wait while other files are written.
 */
int store_draft(const struct store *store, const char *name, const u8 *bytes, size_t len);
int store_commit(const struct store *store, const char *name);
void store_discard(const struct store *store);
/* A file that is not there is no error. */
int store_remove(const struct store *store, const char *name);

/* Files that are wrapped in a magic, a version and a checksum. Their owner is a node, or null for the machine. */
struct record_kind {
	const char *suffix;
	const char *magic;
};

void record_name(char name[NAME_MAX], const struct hopper_summary *owner, const struct record_kind *kind);
/* Turns the contents into the whole file. */
int record_wrap(struct buffer *contents, const struct record_kind *kind);
/* Returns 1 with the contents, 0 if there are none to trust, or -1. */
int store_read_record(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind,
		      struct buffer *contents);
int store_write_record(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind,
		       const u8 *bytes, size_t len);

#endif
