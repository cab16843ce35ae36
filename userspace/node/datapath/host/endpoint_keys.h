/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A bundle in the endpoint's maps. */
#ifndef HOPPER_ENDPOINT_KEYS_H
#define HOPPER_ENDPOINT_KEYS_H

#include "datapath/host/backend.h"

/* All or nothing. `lease` is null to keep the one in force. */
int endpoint_keys_replace(const struct hopper_bundle *bundle, const struct lease *lease, const struct buffer *heads);
void endpoint_keys_remove(void);
int endpoint_keys_heads(struct buffer *heads);

#endif
