/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_MAPS_H
#define HOPPER_MAPS_H

#include "crypto.h"
#include "router.h"
#include "spaces.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15ull

/* One packet's work space. No key stays in it. */
struct scratch {
	struct space space;
	struct hopper_head head;
	u32 copied; /* of the frame, into `head` */
	bool is_sealed;
	struct hopper_link link;
	struct hopper_packet packet;
	struct hopper_origin origin;
	struct hopper_span_v1 span;
	union covered covered;
	struct hopper_input derivation;
	struct hopper_keys macs;
	struct hopper_blake3 hash; /* SHA-256 uses its chain. The verifier wants a chunk's length after it. */
	u8 chunk[CHUNK_LEN + sizeof(struct sha256_run)] __attribute__((aligned(8)));
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, HOPPER_SPACES);
	__type(key, u32);
	__type(value, struct scratch);
} hopper_scratch SEC(".maps");

/* A byte for each slot of the cache; see cache.h. */
struct hints {
	u8 bytes[HOPPER_CACHE_LEN / HOPPER_CACHE_LINE + 1];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hints);
} hopper_hints SEC(".maps");

enum { COPY_SET_BITS = 12, COPY_WAYS = 8 };

struct copy_set {
	u64 entries[COPY_WAYS];
};

/* See copies.h. The loader knows a program of release 0.1.0 by its lack of this map. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << COPY_SET_BITS);
	__type(key, u32);
	__type(value, struct copy_set);
	__uint(map_flags, BPF_F_MMAPABLE); /* which aligns each set with a cache line */
} hopper_copies SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hopper_drops);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} hopper_drops SEC(".maps");

/* userspace/node/datapath/forwarder/xdp.c creates the next three alike when keys are loaded before the object is
 * attached. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hopper_counters);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} hopper_counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64); /* until when, in nanoseconds after boot */
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} hopper_bypass SEC(".maps");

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

#endif
