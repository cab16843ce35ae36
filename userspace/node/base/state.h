/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the state folder says of a node: its last good bundle, a bundle on trial, and its identity. */
#ifndef HOPPER_STATE_H
#define HOPPER_STATE_H

#include "channel/channel.h"
#include "base/store.h"

#define LAST_BUNDLE "bundle"

enum { BOOT_ID_LEN = 36 };

/* A parsed bundle with its bytes. All zeros is none. */
struct held {
	struct buffer file;
	struct hopper_bundle bundle;
	u64 trial_end; /* in seconds after boot; 0 if it is not on trial */
};

extern const struct record_kind identity_kind, trial_kind, source_kind;

/* Milliseconds after boot, counting sleep. */
u64 boot_time(void);
int read_boot_id(u8 *id);
void held_wipe(struct held *held);
/* Parses `held->file`. Returns null, or what is wrong. */
const char *held_parse(struct held *held);

/* Returns null, or why there is no last good bundle. */
const char *state_read_good(const struct store *store, struct held *good);
/* Whether a trial of this boot follows `good`. Its time may be up. */
bool state_read_trial(const struct store *store, const struct held *good, struct held *trial);
/* The bundle on trial, or else the last good one. */
bool state_read_current(const struct store *store, struct held *current);
/* Drafts the file that the bundle belongs in, and gives its name for store_commit(). */
int state_draft(const struct store *store, const struct held *held, char name[NAME_MAX]);
int state_remove(const struct store *store, const struct hopper_summary *owner, const struct record_kind *kind);

/* `identity` may be null. */
bool state_read_identity(const struct store *store, const struct hopper_summary *owner,
			 struct hopper_identity *identity);
int state_write_identity(const struct store *store, const struct hopper_summary *owner,
			 const struct hopper_identity *identity);

#endif
