/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_MAPS_H
#define HOPPER_MAPS_H

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "rounds.h"

#include "blake3.h"
#include "kfunc.h"
#include "router.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the crypto in BPF reads words as little-endian");

enum { CHUNK_LEN = HOPPER_BLAKE3_CHUNK_BLOCKS * HOPPER_BLOCK_LEN };

/* One packet's work space; BPF's stack is too small for it. It never holds a key. */
struct scratch {
	struct hopper_head head;
	struct hopper_link link;
	struct hopper_packet packet;
	struct hopper_span_v1 span;
	struct hopper_input digest;
	struct hopper_input derivation;
	struct hopper_keys macs;
	struct hopper_blake3 hash; /* SHA-256 uses its chain. The verifier wants a chunk's length after it. */
	u8 chunk[CHUNK_LEN + 2 * HOPPER_BLOCK_LEN] __attribute__((aligned(8)));
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct scratch);
} hopper_scratch SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hopper_drops);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} hopper_drops SEC(".maps");

/* userspace/node/xdp.c creates the next two alike when keys are loaded before the object is attached. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hopper_counters);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} hopper_counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(u32));
			__uint(value_size, sizeof(struct hopper_router));
			__uint(map_flags, BPF_F_MMAPABLE);
		});
} hopper_router SEC(".maps");

HOPPER_INLINE void *only_value(void *map)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

/* min(), in a form that the compiler cannot rearrange until the verifier loses the bound. */
#define at_most(value, limit)                                                              \
	({                                                                                 \
		u64 bounded = (value);                                                     \
		asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(bounded) : "i"(limit)); \
		bounded;                                                                   \
	})

/* For a length that is not 0, which kernel 6.1 does not learn from a test for 0. */
#define from_one_to(value, limit) (at_most((value) - 1, (limit) - 1) + 1)

#endif
