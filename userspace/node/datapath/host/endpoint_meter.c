// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/state.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/endpoint_meter.h"

static const u32 only_key;

struct batch {
	struct hopper_flow names[HOPPER_MAX_COUNTERS];
	struct hopper_amount amounts[HOPPER_MAX_COUNTERS];
};

/* Appends all counters, or with null deletes them. The room is only touched as far as it is needed. */
static int take_all(struct buffer *counters)
{
	typeof(bpf_map_lookup_batch) *take = counters ? bpf_map_lookup_batch : bpf_map_lookup_and_delete_batch;
	struct batch *batch = malloc(sizeof(*batch));
	u32 count = HOPPER_MAX_COUNTERS, bucket;
	int result = -ENOMEM;

	if (batch)
		result = take(endpoint.maps[MAP_AMOUNTS], NULL, &bucket, batch->names, batch->amounts, &count, NULL);
	/* That is how the kernel tells of the table's end. */
	result = result == -ENOENT ? 0 : result;
	for (u32 i = 0; counters && !result && i < count; i++)
		buffer_append(counters, &(struct hopper_counter){ batch->names[i], batch->amounts[i] },
			      sizeof(struct hopper_counter));
	free(batch);
	return result;
}

int endpoint_meter_renew(bool had_keys)
{
	struct hopper_meter meter;

	if (bpf_map_lookup_elem(endpoint.maps[MAP_METER], &only_key, &meter))
		return fail_errno("cannot read the flows' counters");
	if (had_keys && meter.mark && !meter.missed)
		return 0;
	meter = (struct hopper_meter){ .began = boot_time() };
	/* The counters go first, so that no reader finds the old ones under the new mark. */
	if (take_all(NULL) || getrandom(&meter.mark, sizeof(meter.mark), 0) < 0)
		return fail_errno("cannot clear the flows' counters");
	meter.mark |= 1;
	return bpf_map_update_elem(endpoint.maps[MAP_METER], &only_key, &meter, BPF_ANY) ?
		       fail_errno("cannot mark the flows' counters") :
		       0;
}

int endpoint_meter_read(struct hopper_meter *meter, struct buffer *counters)
{
	if (!endpoint.maps[MAP_METER] || endpoint.is_new)
		return 0;
	return bpf_map_lookup_elem(endpoint.maps[MAP_METER], &only_key, meter) || take_all(counters) ?
		       fail_errno("cannot read the flows' counters") :
		       0;
}
