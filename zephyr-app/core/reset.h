/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Refusing a TCP connection that has no flow, so that the device's own stack does not wait for it.
 */
#ifndef HOPPER_RESET_H
#define HOPPER_RESET_H

#include "node.h"

enum { HOPPER_SYN = 0x02 };

/* If the `len` bytes in the node's frame are a SYN, hands the stack the reset that answers it. */
void hopper_reset_connection(size_t len);

#endif
