/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperctl show, on a relay. */
#ifndef HOPPER_SHOW_RELAY_H
#define HOPPER_SHOW_RELAY_H

#include "base/json.h"
#include "datapath/relay_program.h"

/* For a relay's bundle. What they say of ends and packets is read from the kernel. */
void relay_print(const struct hopper_bundle *bundle);
json_t *relay_json(const struct hopper_bundle *bundle);

#endif
