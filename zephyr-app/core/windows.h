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

/* Frees the windows of epochs that this keyring lacks. Null frees all. */
void hopper_retire_windows(const struct hopper_keyring *keyring);

#endif
