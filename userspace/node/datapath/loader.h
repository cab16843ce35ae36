/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What hopperctl and hopperd do to a node. Each function holds the state folder's lock, and keeps the folder and the
 * kernel in step. Those with a `held` leave there the bundle now in force if they succeed, for the caller to wipe.
 */
#ifndef HOPPER_LOADER_H
#define HOPPER_LOADER_H

#include "datapath/node.h"

/* A bundle or an enrolment. Returns 1 if it had nothing new, and what was stored is in force. */
int loader_load(const char *state, const char *path, enum load_mode mode, struct held *held);
/* An enrolment that joining has brought. */
int loader_join(const char *state, const u8 *bytes, size_t len, enum load_mode mode, struct held *held);
/* The bundle on trial while its time runs, and otherwise the last good one. */
int loader_restore(const char *state, struct held *held);
/* A bundle from the controller. It is in force only if it is also stored. */
int loader_accept(const char *state, const u8 *bytes, size_t len, u32 trial_seconds, struct held *held);
int loader_unload(const char *state);
/* Stores a host's replay heads. Returns 1 if a load is due: its lease is half used, or the module has lost its keys. */
int loader_save(const char *state);

#endif
