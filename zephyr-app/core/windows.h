/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Replay windows. Each sender has a share of the table, so none can use up another's. A network
 * counts as one sender. */
#ifndef HOPPER_WINDOWS_H
#define HOPPER_WINDOWS_H

#include "base/keyring.h"

/*
 * For a packet of a data epoch whose tag is right: HOPPER_PASSED, HOPPER_REPLAY or HOPPER_NO_ROOM.
 * Sets `*duplicate` for a replay on a flow that also brings fresh packets.
 */
enum hopper_verdict hopper_check_sequence(const struct hopper_epoch *epoch,
					  const struct hopper_packet *packet, bool *duplicate);

/* Frees the windows of epochs that this keyring lacks, and takes up the stored ones of those that
 * it has. Null frees all, the stored ones too. */
void hopper_retire_windows(const struct hopper_keyring *keyring);

/*
 * A device that sleeps stores the heads of its windows. This stores those that have had to wait, if
 * the flash budget allows it by now, or `in_any_case`. Returns whether none is left.
 */
bool hopper_store_windows(bool in_any_case);

/* For how long the bundle lets the device sleep, or 0. */
u32 hopper_sleep_seconds(const struct hopper_keyring *keyring);

#endif
