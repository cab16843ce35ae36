/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Putting bundles in force, and in the settings. There is room for two: one in force, and one that
 * is coming in. One caller at a time; the functions that return text return null on success.
 */
#ifndef HOPPER_LOADER_H
#define HOPPER_LOADER_H

#include "bundle.h"

enum { HOPPER_BUNDLE_ROOM = CONFIG_HOPPER_BUNDLE_ROOM & ~7 };

/* The room for the next bundle or enrolment. It moves with each load. */
u8 *hopper_incoming(void);

/* Puts the stored bundle in force: at a start, and at the end of a trial. */
const char *hopper_loader_restore(void);
/* Takes a bundle or an enrolment. `force` admits another node's, or an older one. */
const char *hopper_loader_take_file(size_t len, bool force);
/* Takes the controller's bundle. One on trial is not stored. */
const char *hopper_loader_take_update(size_t len, u32 trial_seconds);
/* Removes the keys and the enrolment. The lease stays. */
const char *hopper_loader_forget(void);

/* The uptime at which to restore the stored bundle, or 0. */
u64 hopper_loader_trial_end(void);
/* False where none is in force. */
bool hopper_loader_current(struct hopper_bundle *bundle);

#endif
