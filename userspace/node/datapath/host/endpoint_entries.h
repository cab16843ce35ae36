/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Writing a bundle into the endpoint's tables, as a generation that no packet sees yet. */
#ifndef HOPPER_NODE_ENDPOINT_ENTRIES_H
#define HOPPER_NODE_ENDPOINT_ENTRIES_H

#include "datapath/host/endpoint_maps.h"

/* Fills in `config`, which has its generation. A new flow's counter starts at `first_count`. */
int endpoint_entries_put(struct hopper_config *config, const struct hopper_bundle *bundle, u64 first_count);
/* As bpf_map_update_elem(), but it waits a little for memory. */
int endpoint_add(int map, const void *key, const void *value, u64 flags);

#endif
