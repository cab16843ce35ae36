/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which of a forwarder's two ports a frame leaves by. */
#ifndef HOPPER_BRIDGE_H
#define HOPPER_BRIDGE_H

#include "board.h"

/* Only from frames that were let in. */
void hopper_learn_port(const u8 *mac, u32 port);
/* Sends on each port that may lead to the frame's destination, but for `from`. True if one took it.
 */
bool hopper_switch(const u8 *frame, size_t len, u32 from);

#endif
