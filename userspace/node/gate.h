/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tc filter that drops frames. Functions set errno and say nothing. */
#ifndef HOPPER_GATE_H
#define HOPPER_GATE_H

#include "platform.h"

/* Lets only frames of these two EtherTypes in and out. */
int gate_narrow(u32 ifindex, u16 first, u16 second);
/* Lets nothing in, until gate_open(). */
int gate_close(u32 ifindex);
void gate_open(u32 ifindex);

#endif
