// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/state.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/endpoint_meter.h"

#define SLOTS_LEN (HOPPER_MAX_COUNTERS * sizeof(struct hopper_slot))

static const u32 only_key;

static struct hopper_slot *map_slots(void)
{
	void *slots = mmap(NULL, SLOTS_LEN, PROT_READ | PROT_WRITE, MAP_SHARED, endpoint.maps[MAP_SLOTS], 0);

	return slots == MAP_FAILED ? NULL : slots;
}

int endpoint_meter_renew(bool had_keys)
{
	struct hopper_meter meter;
	struct hopper_slot *slots;

	if (bpf_map_lookup_elem(endpoint.maps[MAP_METER], &only_key, &meter))
		return fail_errno("cannot read the flows' counters");
	if (had_keys && meter.mark && !meter.missed)
		return 0;
	meter = (struct hopper_meter){ .began = boot_time() };
	if (getrandom(&meter.mark, sizeof(meter.mark), 0) < 0 || !(slots = map_slots()))
		return fail_errno("cannot clear the flows' counters");
	/* The counters go first, so that no reader finds the old ones under the new mark. */
	memset(slots, 0, SLOTS_LEN);
	munmap(slots, SLOTS_LEN);
	meter.mark |= 1;
	return bpf_map_update_elem(endpoint.maps[MAP_METER], &only_key, &meter, BPF_ANY) ?
		       fail_errno("cannot mark the flows' counters") :
		       0;
}

static bool read_slot(const struct hopper_slot *slot, struct hopper_counter *counter)
{
	struct hopper_amount recent;

	if (!__atomic_load_n(&slot->counter.name.family, __ATOMIC_ACQUIRE))
		return false;
	counter->name = slot->counter.name;
	counter->amount.packets = __atomic_load_n(&slot->counter.amount.packets, __ATOMIC_ACQUIRE);
	counter->amount.bytes = __atomic_load_n(&slot->counter.amount.bytes, __ATOMIC_ACQUIRE);
	recent = hopper_recent_amount(__atomic_load_n(&slot->recent, __ATOMIC_ACQUIRE));
	counter->amount.packets += recent.packets;
	counter->amount.bytes += recent.bytes;
	/* Another process may be clearing them. */
	return counter->name.family;
}

int endpoint_meter_read(struct hopper_meter *meter, struct buffer *counters)
{
	struct hopper_slot *slots;

	if (!endpoint.maps[MAP_METER] || endpoint.is_new)
		return 0;
	if (bpf_map_lookup_elem(endpoint.maps[MAP_METER], &only_key, meter) || !(slots = map_slots()))
		return fail_errno("cannot read the flows' counters");
	for (struct hopper_slot *slot = slots; slot < slots + HOPPER_MAX_COUNTERS; slot++) {
		struct hopper_counter counter;

		if (read_slot(slot, &counter))
			buffer_append(counters, &counter, sizeof(counter));
	}
	munmap(slots, SLOTS_LEN);
	return 0;
}
