// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* BPF_PROG_TEST_RUN repeats one frame. This turns it into the next of a pool each time, and jumps to the program. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "bench.h"

struct entry {
	__u8 bytes[POOL_ENTRY_LEN];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct entry);
} pool SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} target SEC(".maps");

static __u32 next;

SEC("xdp")
int drive(struct xdp_md *context)
{
	__u64 len = context->data_end - context->data;
	__u32 index = next++;
	struct entry *entry = bpf_map_lookup_elem(&pool, &index);

	if (!entry) {
		index = 0;
		next = 1;
		entry = bpf_map_lookup_elem(&pool, &index);
	}
	if (len > sizeof(*entry))
		len = sizeof(*entry);
	if (!entry || len < 14 || bpf_xdp_store_bytes(context, 0, entry, len))
		return XDP_ABORTED;
	bpf_tail_call(context, &target, 0);
	return XDP_ABORTED;
}

char driver_license[] SEC("license") = "Dual MIT/GPL";
