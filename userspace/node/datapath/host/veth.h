/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The veth pair through which an endpoint's packets pass to be tagged, and attaching its programs. */
#ifndef HOPPER_VETH_H
#define HOPPER_VETH_H

#include "platform.h"

#define VETH_IN "hopper0"
#define VETH_OUT "hopper1"

enum direction { INGRESS, EGRESS };

/* Our program in that place, or 0. */
u32 hook_program_id(u32 ifindex, enum direction direction);
/* Replaces ours at one instant. Sets errno and says nothing. */
int hook_attach(u32 ifindex, enum direction direction, int program);
void hook_detach(u32 ifindex);

u32 veth_program_id(void);
/* Creates or mends the pair. Its ends' indices go to `in` and `out`. */
int veth_prepare(u32 *in, u32 *out);
void veth_remove(void);

#endif
