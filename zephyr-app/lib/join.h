/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Joining by a key pair. All of these are called with the mutex held. */
#ifndef HOPPER_JOIN_H
#define HOPPER_JOIN_H

#include "join/joiner.h"

/* applicant.c. Reads the device's key pair, or makes it. Returns null, or why it has none. */
const char *hopper_applicant_prepare(void);
/* Null until the device has a key pair, and the controller's key. */
const struct hopper_applicant *hopper_applicant(void);
/* Has the maker's key sign for the pair, if there is one and it has not yet. Returns null, or why
 * not. */
const char *hopper_applicant_vouch(void);

/*
 * join.c. Joins for as long as it is called. `identity` and `bundle` are what the device has, or
 * null. Returns when to call it again.
 */
u64 hopper_join_turn(const struct hopper_identity *identity, const struct hopper_bundle *bundle);
/* Takes no frames until the next turn, and then goes on where it was. */
void hopper_join_pause(void);
/* Lets go of the loader's incoming room. The next turn starts afresh. */
void hopper_join_stop(void);
/* Null unless it is joining. Otherwise how that stands, in words. */
const char *hopper_join_progress(void);

#endif
