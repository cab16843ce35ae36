/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps of the endpoint object, which does for a delegate or a host what the module does. Shared with its loader. */
#ifndef HOPPER_ENDPOINT_H
#define HOPPER_ENDPOINT_H

#include <linux/bpf.h>

#include "bundle.h"
#include "counters.h"
#include "crowd.h"
#include "drops.h"
#include "holes.h"
#include "meter.h"
#include "tag.h"

#define HOPPER_PREEMPTIBLE_SECTION ".rodata.rt"

enum { HOPPER_ENDPOINT_FORMAT = 1, HOPPER_MAX_PORTS = 32, HOPPER_ENDPOINT_MTU = 10240 };

struct hopper_port_name {
	char text[HOPPER_MAX_PATTERN + 1];
} __attribute__((aligned(8)));

/* An interface with our programs on it. It keeps its place while it has them. */
struct hopper_port {
	u32 ifindex; /* 0 for a free place */
	u32 mtu;
	bool outside;
	bool tied; /* the policy holds a device to this inside port */
	u8 stage; /* the laxest of the devices that may be on it */
	bool has_guests; /* a container on a macvlan has had tagged packets through it, and may want a group's packets
			  */
	struct hopper_port_name name;
};

struct hopper_endpoint_epoch {
	struct hopper_params params; /* no MACs where there is none */
	u32 number;
};

/* What one bundle gives an endpoint, but for the entries of its generation. */
struct hopper_config {
	u32 generation;
	u16 instance;
	u8 laxest; /* the stage for addresses that it does not know */
	u8 strictest;
	u8 longest_tag;
	bool is_sealed; /* one of its epochs is */
	u16 unmanaged_count; /* in the table that the generation's lowest bit chooses */
	u32 encrypted_flows;
	u64 lease_start;
	u64 lease_end;
	struct hopper_endpoint_epoch epochs[HOPPER_LIVE_EPOCHS]; /* the one for sending first */
	bool forwards;
	bool has_macs; /* these four save a look-up for each packet */
	bool has_revoked;
	bool has_networks;
	bool has_shared;
	bool serves_networks; /* one lies behind it */
	bool isolates;
	struct hopper_summary summary;
	struct hopper_address addresses[HOPPER_MAX_ADDRESSES];
	struct hopper_legacy_senders legacy_senders;
	struct hopper_allowances allowances;
};

/* The loader fills the other config and its entries, and then changes `current`, so a packet sees one bundle whole. */
struct hopper_endpoint {
	u32 format;
	u32 current; /* 0 without keys, or 1 + an index */
	u32 veth_in; /* the veth pair in which the kernel segments packets and finishes their checksums */
	u32 veth_out;
	u64 bypass_until; /* in nanoseconds after boot */
	u32 fragment_id;
	bool has_decrypted; /* from then on, its ICMP errors quote no payload in the clear */
	u8 lingering; /* as `current`, for the config before it, while that may finish its datagrams */
	struct hopper_port ports[HOPPER_MAX_PORTS];
	struct hopper_config configs[2];
};

/* An upgrade loses no packet because the new programs take over this state, ports and all, from the old. */
_Static_assert(sizeof(struct hopper_endpoint) == 47408, "the layout is that of release 0.1.0");

enum hopper_entry_kind {
	HOPPER_ENTRY_FLOW = 1,
	HOPPER_ENTRY_REVOKED,
	/* These have only a family and a receiver, and a share its free bits. */
	HOPPER_ENTRY_SHARE,
	HOPPER_ENTRY_OWNER,
	HOPPER_ENTRY_UNREADY,
	/* Two addresses with an encrypted flow from one to the other. */
	HOPPER_ENTRY_PAIR,
	/* A group as the receiver, and as the sender the name of a member's port, or zeros. */
	HOPPER_ENTRY_MEMBER,
};

/* Each value is the number of free bits. `cutting` is an epoch's place, HOPPER_ENTRY_OWNER or HOPPER_ENTRY_UNREADY. */
struct hopper_prefix_key {
	u32 len; /* in bits, of what follows */
	u32 generation;
	u32 cutting;
	u32 family;
	u8 address[16];
} __attribute__((aligned(8)));

HOPPER_INLINE struct hopper_flow hopper_pair_of(const struct hopper_flow *flow)
{
	struct hopper_flow pair = { .family = flow->family };

	hopper_copy16(pair.receiver, flow->receiver);
	hopper_copy16(pair.sender, flow->sender);
	return pair;
}

struct hopper_entry_key {
	struct hopper_flow flow;
	u32 generation;
	u16 kind;
	u16 epoch; /* its place in the config; 1 for the second device that has a floating address */
};

/* Each value with keys in it has a lock, only because that is how the loader can wipe it in place. */
struct hopper_entry {
	struct bpf_spin_lock lock;
	u8 count; /* of a share's MACs */
	u8 stage;
	bool is_own; /* the node's own address, and not a device's */
	u8 mac[8] __attribute__((aligned(8)));
	struct hopper_port_name port;
	u8 indices[HOPPER_MAX_MACS];
	struct hopper_keys keys;
};

/* These outlive a bundle, for as long as their epoch. `instance` is 0 in the key of a flow. */
struct hopper_inbound_key {
	struct hopper_flow flow;
	u32 epoch;
	u32 instance;
};

struct hopper_inbound {
	struct bpf_spin_lock lock;
	u32 generation; /* of the bundle that its keys were derived from */
	u32 instances;
	u32 replays; /* in a row */
	struct hopper_keys keys;
};

struct hopper_locked_window {
	struct bpf_spin_lock lock;
	u32 page; /* of holes, which is being filled */
	struct hopper_window window;
};

_Static_assert(sizeof(struct hopper_locked_window) == 528, "an upgrade takes over the windows of release 0.1.0");

/*
 * A counter in a cache line of its own. A free one is all zeros, and one that is being named has a first word with no
 * family. A packet adds only to `recent`, since each atomic operation costs about one percent of its time.
 */
struct hopper_slot {
	struct hopper_counter counter;
	u64 recent; /* packets above HOPPER_RECENT_BYTE_BITS of bytes; moved to `counter` long before either is full */
};

enum { HOPPER_RECENT_BYTE_BITS = 40 };

HOPPER_INLINE struct hopper_amount hopper_recent_amount(u64 recent)
{
	return (struct hopper_amount){ recent >> HOPPER_RECENT_BYTE_BITS,
				       recent & ((1ull << HOPPER_RECENT_BYTE_BITS) - 1) };
}

/* Its key is its window's, with the page's number in the upper half of `instance`. */
struct hopper_locked_holes {
	struct bpf_spin_lock lock;
	struct hopper_holes page;
};

#endif
