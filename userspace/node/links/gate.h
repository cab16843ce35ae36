/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tc filter that drops frames. Functions set errno and say nothing. */
#ifndef HOPPER_GATE_H
#define HOPPER_GATE_H

#include "platform.h"

/* Lets only frames of these two EtherTypes in and out. Other programs' filters and qdisc make way for it. */
int gate_allow_only(u32 ifindex, u16 first, u16 second);
/* Whether that filter is there, and only the endpoint's comes before it. Programs attached by tcx do not count. */
bool gate_is_in_place(u32 ifindex);
/* Lets nothing in, until gate_unblock(). */
int gate_block(u32 ifindex);
bool gate_blocks(u32 ifindex);
void gate_unblock(u32 ifindex);

/* Drops the frames that have more VLAN tags than the verifier looks behind. It takes the place of gate_block(). */
int gate_limit_vlans(u32 ifindex);
bool gate_limits_vlans(u32 ifindex);
void gate_unlimit_vlans(u32 ifindex);
/* Whether no other program's filter rules ours out. */
bool gate_has_room(u32 ifindex);

#endif
