/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Computing and checking tags, with a cache of the keys of flows that have verified. */
#ifndef HOPPER_MACS_H
#define HOPPER_MACS_H

#include "node.h"

/*
 * Writes the tag for `len` bytes of header and payload, which lie together at `message`. The tag
 * may overlap them.
 */
bool hopper_make_tag(const struct hopper_params *params, const u8 *keys, const u8 *message,
		     size_t len, u8 *tag);

/*
 * Checks the packet in the node's frame: HOPPER_PASSED, HOPPER_BAD_TAG, or for a receiver
 * HOPPER_REVOKED. A share with no keys stands for the epoch's root keys.
 */
enum hopper_verdict hopper_check_tag(const struct hopper_epoch *epoch,
				     const struct hopper_share *share,
				     const struct hopper_packet *packet);

void hopper_forget_flow_keys(void);

#endif
