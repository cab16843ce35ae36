/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_ENDPOINT_MAPS_H
#define HOPPER_ENDPOINT_MAPS_H

#include "crypto.h"

#include "chacha20.h"
#include "endpoint.h"
#include "plain.h"
#include "poly1305.h"
#include "quotation.h"
#include "roles.h"
#include "secret.h"
#include "spaces.h"

/* The loader sets it, and the verifier then cuts out what is not needed. */
const volatile bool is_preemptible SEC(HOPPER_PREEMPTIBLE_SECTION) = false;

/* Places in `message`. Before the payload fit a fragment header, our header, and the rest of what a seal covers. */
enum {
	FIRST_PIECE_AT = sizeof(((struct hopper_sealing *)NULL)->front),
	PAYLOAD_AT = FIRST_PIECE_AT + HOPPER_HEADER_LEN + HOPPER_FRAGMENT_LEN,
	/* What hashing, sealing and encrypting may overwrite after a message. */
	TRAMPLED_LEN = 2 * HOPPER_POLY1305_BLOCK + PADDING_LEN,
	MESSAGE_LEN = PAYLOAD_AT + HOPPER_ENDPOINT_MTU + TRAMPLED_LEN,
};

/*
 * One packet's work space. The hooks that use it run with bottom halves off. Only hopper_guard can be called within
 * another, through a tunnel, and so has the second.
 */
struct work {
	struct space space;
	u32 is_sampling; /* in a CPU's first: whether a packet is writing to that CPU's samples */
	u32 segment_len; /* 0 unless it stands for several packets */
	struct hopper_head head;
	struct hopper_link link;
	struct hopper_packet packet;
	struct hopper_origin origin;
	struct hopper_entry_key key;
	struct hopper_inbound_key inbound_key;
	struct hopper_inbound_key page_key;
	struct hopper_hole hole;
	struct hopper_params params;
	u32 at; /* of our header in `message` */
	u32 len; /* of what follows it */
	u32 ifindex; /* by which it leaves, or its inside port */
	u32 mtu; /* of its outside port */
	u32 from; /* its stamp, when it leaves */
	u8 stage;
	bool has_choice; /* between IP and Ethernet mode */
	bool is_readable; /* as hopper_parse_plain() has said */
	bool is_ours; /* it has come for one of our addresses or devices, or for a group */
	struct hopper_quotation quotation;
	u64 trampled[TRAMPLED_LEN / 8];
	union covered covered;
	struct hopper_sealing sealing;
	struct hopper_seal_v1 seal; /* its key, and the next three, are wiped after each use */
	struct hopper_chacha20 cipher;
	struct hopper_block one_time_key;
	struct hopper_poly1305 poly1305;
	struct hopper_input derivation;
	struct hopper_keys macs;
	struct hopper_keys keys; /* wiped after each use */
	u64 zeros[sizeof(struct hopper_locked_holes) / 8]; /* the first value of any new entry, and the largest */
	struct hopper_blake3 hash;
	/* The verifier adds the largest offset to the largest length. */
	u8 message[2 * MESSAGE_LEN] __attribute__((aligned(8)));
};

#define SINGLE_MAP(name, kind, value_type, flags) \
	struct {                                  \
		__uint(type, kind);               \
		__uint(max_entries, 1);           \
		__type(key, u32);                 \
		__type(value, value_type);        \
		__uint(map_flags, flags);         \
	} name SEC(".maps")

#define TABLE(name, kind, key_type, value_type, size, flags) \
	struct {                                             \
		__uint(type, kind);                          \
		__uint(max_entries, size);                   \
		__type(key, key_type);                       \
		__type(value, value_type);                   \
		__uint(map_flags, flags);                    \
	} name SEC(".maps")

#define GROWING_TABLE(name, key_type, value_type) \
	TABLE(name, BPF_MAP_TYPE_HASH, key_type, value_type, CONFIG_HOPPER_BPF_ENTRIES, BPF_F_NO_PREALLOC)

TABLE(hopper_work, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct work, 2, 0);
SINGLE_MAP(hopper_endpoint, BPF_MAP_TYPE_ARRAY, struct hopper_endpoint, BPF_F_MMAPABLE);
SINGLE_MAP(hopper_tally, BPF_MAP_TYPE_PERCPU_ARRAY, struct hopper_counters, 0);
SINGLE_MAP(hopper_samples, BPF_MAP_TYPE_PERCPU_ARRAY, struct hopper_drops, 0);
GROWING_TABLE(hopper_entries, struct hopper_entry_key, struct hopper_entry);
TABLE(hopper_prefixes, BPF_MAP_TYPE_LPM_TRIE, struct hopper_prefix_key, u32, CONFIG_HOPPER_BPF_ENTRIES,
      BPF_F_NO_PREALLOC);
TABLE(hopper_untagged, BPF_MAP_TYPE_ARRAY, u32, struct hopper_unmanaged, 2, 0);
SINGLE_MAP(hopper_crowd, BPF_MAP_TYPE_ARRAY, struct hopper_crowd, BPF_F_MMAPABLE);
GROWING_TABLE(hopper_inbound, struct hopper_inbound_key, struct hopper_inbound);
GROWING_TABLE(hopper_windows, struct hopper_inbound_key, struct hopper_locked_window);
GROWING_TABLE(hopper_holes, struct hopper_inbound_key, struct hopper_locked_holes);
/* Each flow's next number, from the lease's start. Once any flow has sent, the loader adds the new ones itself. */
GROWING_TABLE(hopper_sent, struct hopper_flow, u64);

HOPPER_INLINE struct work *work_at(u32 number)
{
	return bpf_map_lookup_elem(&hopper_work, &number);
}

HOPPER_OUTLINE int take_work(void)
{
	return take_space(&hopper_work);
}

#define work_again() work_at(work->space.number)

/* Kernel 6.1 takes no key or value from a global function's argument, so these fetch the work space again. */
#define look_up(map, key_field)                                                \
	({                                                                     \
		struct work *again = work_again();                             \
		again ? bpf_map_lookup_elem(&(map), &again->key_field) : NULL; \
	})

#define insert(map, key_field, value_field)                                                                 \
	({                                                                                                  \
		struct work *again = work_again();                                                          \
		again && !bpf_map_update_elem(&(map), &again->key_field, &again->value_field, BPF_NOEXIST); \
	})

HOPPER_INLINE struct hopper_config *config_of(struct hopper_endpoint *endpoint)
{
	u32 current = *(volatile u32 *)&endpoint->current;

	return current ? &endpoint->configs[at_most(current - 1, 1)] : NULL;
}

HOPPER_INLINE struct hopper_entry *find_entry(struct work *work, const struct hopper_config *config, u16 kind,
					      u16 epoch)
{
	work->key.generation = config->generation;
	work->key.kind = kind;
	work->key.epoch = epoch;
	return look_up(hopper_entries, key);
}

HOPPER_INLINE struct hopper_entry *find_flow(struct work *work, const struct hopper_config *config, u16 kind, u16 epoch,
					     const struct hopper_flow *flow)
{
	work->key.flow = *flow;
	return find_entry(work, config, kind, epoch);
}

#endif
