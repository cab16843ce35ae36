// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <errno.h>

#include "datapath/host/endpoint_counts.h"
#include "datapath/host/endpoint_maps.h"

static bool is_held(const struct hopper_flow *flow, const struct hopper_config *config)
{
	struct hopper_entry_key key = { *flow, config->generation, HOPPER_ENTRY_FLOW, 0 };
	struct hopper_entry entry;
	bool held = false;

	for (; key.epoch < HOPPER_LIVE_EPOCHS && !held; key.epoch++)
		held = bpf_map_lookup_elem(endpoint.maps[MAP_ENTRIES], &key, &entry) != -ENOENT;
	explicit_bzero(&entry, sizeof(entry));
	return held;
}

static int find_highest(int map, struct hopper_flow *its_flow, u64 *highest)
{
	struct hopper_flow flow;
	u64 count;
	int end;

	for (end = bpf_map_get_next_key(map, NULL, &flow); !end; end = bpf_map_get_next_key(map, &flow, &flow)) {
		if (bpf_map_lookup_elem(map, &flow, &count))
			return -1;
		if (count > *highest) {
			*its_flow = flow;
			*highest = count;
		}
	}
	return end == -ENOENT ? 0 : -1;
}

int endpoint_counts_prune(u64 *first)
{
	const struct hopper_config *config = endpoint_config();
	struct hopper_flow highest = {}, flow, next;
	int map = endpoint.maps[MAP_SENT];

	*first = 0;
	/* Without a bundle they all go, since the next comes with a new lease. */
	if (config && find_highest(map, &highest, first))
		return -1;
	for (bool more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		flow = next;
		more = !bpf_map_get_next_key(map, &flow, &next);
		if (!config || (memcmp(&flow, &highest, sizeof(flow)) && !is_held(&flow, config)))
			bpf_map_delete_elem(map, &flow);
	}
	return 0;
}
