/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tc filter that drops frames. Functions set errno and say nothing. */
#ifndef HOPPER_PORT_FILTER_H
#define HOPPER_PORT_FILTER_H

#include "platform.h"

/* Lets only frames of these two EtherTypes in and out. */
int port_filter_allow_only(u32 ifindex, u16 first, u16 second);
/* Lets nothing in, until port_filter_unblock(). */
int port_filter_block(u32 ifindex);
void port_filter_unblock(u32 ifindex);

#endif
