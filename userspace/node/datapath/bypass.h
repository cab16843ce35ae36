/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The local way out: for a while, this node lets failed packets through. The kernel holds the deadline. */
#ifndef HOPPER_BYPASS_H
#define HOPPER_BYPASS_H

#include "datapath/node.h"

/* Starts one from now, or with 0 ends it, and logs who did. */
int bypass(u32 seconds);
/* The longest that any part of the node has left, or 0. */
int bypass_left(const struct node *node, u32 *seconds);

/* The seconds in a text such as 1h30m, or 0 if it is none. */
u64 duration_parse(const char *text);
/* The reverse. The text lasts until the next call. */
const char *duration_text(u32 seconds);

#endif
