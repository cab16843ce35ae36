// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>

#include "counters.h"
#include "base/failure.h"
#include "datapath/bpf/totals.h"

int totals_add(int map, u64 *packets, u64 *would_drop)
{
	int cpus = libbpf_num_possible_cpus(), result = 0;
	struct hopper_counters *each = cpus > 0 ? calloc(cpus, sizeof(*each)) : NULL;
	u32 only_key = 0;

	if (!each || bpf_map_lookup_elem(map, &only_key, each))
		result = fail_errno("cannot read the counters");
	for (int cpu = 0; !result && cpu < cpus; cpu++) {
		for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++) {
			packets[verdict] += each[cpu].packets[verdict];
			would_drop[verdict] += each[cpu].would_drop[verdict];
		}
	}
	free(each);
	return result;
}
