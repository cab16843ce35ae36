/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_TOTALS_H
#define HOPPER_TOTALS_H

#include "platform.h"

/* Adds every CPU's struct hopper_counters in this map to the totals, by verdict. */
int totals_add(int map, u64 *packets, u64 *would_drop);

#endif
