/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Receive offloads that change frames before the verifier sees them. */
#ifndef HOPPER_OFFLOADS_H
#define HOPPER_OFFLOADS_H

#include <stdbool.h>

enum offload { OFFLOAD_LRO, OFFLOAD_GRO, OFFLOAD_VLAN, OFFLOAD_OUTER_VLAN, OFFLOADS };

extern const char *const offload_names[OFFLOADS];

bool offload_is_on(const char *interface, enum offload offload);
/* Turns them off. Returns null, or the name of one that stays on, as ethtool has it. */
const char *offloads_turn_off(const char *interface);

#endif
