/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperctl drops. For each reason, the counts of its lines add up to what the counter has counted. */
#ifndef HOPPER_DROP_LIST_H
#define HOPPER_DROP_LIST_H

#include <stdbool.h>

/* What the sample tables hold. */
int drop_list_print(bool json);
/* What is dropped from now on, until SIGINT or SIGTERM. */
int drop_list_follow(bool json);

#endif
