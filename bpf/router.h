/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The contents of the pinned maps, shared by the XDP object and its loader. */
#ifndef HOPPER_ROUTER_H
#define HOPPER_ROUTER_H

#include "bundle.h"
#include "counters.h"
#include "drops.h"
#include "tag.h"

enum {
	HOPPER_ROUTER_FORMAT = 1,
	HOPPER_CACHE_LEN = CONFIG_HOPPER_CACHE_KIB * 1024,
	HOPPER_CACHE_LINE = 64,
};

struct hopper_router_epoch {
	struct hopper_params params;
	u8 id; /* as on the wire */
	u8 held;
	u8 indices[HOPPER_MAX_MACS];
	struct hopper_keys root_keys;
};

/* Slots overlap: each has room only for as many keys as the router holds. */
struct hopper_cache_slot {
	struct hopper_flow flow;
	u64 epoch;
	struct hopper_keys keys;
};

/* The address of a host below `enforce`, as a number to sort by. A network's free bits lie above its family. */
struct hopper_exempt {
	u64 words[3];
};

HOPPER_INLINE struct hopper_exempt hopper_exempt_of(u8 family, const u8 *address)
{
	return (struct hopper_exempt){ { family, hopper_get_be(64, address), hopper_get_be(64, address + 8) } };
}

/* 0 if `a` lies in `b`. */
HOPPER_INLINE int hopper_exempt_compare(const struct hopper_exempt *a, const struct hopper_exempt *b)
{
	u8 family = a->words[0], address[16] __attribute__((aligned(8))), prefix[16] __attribute__((aligned(8)));

	HOPPER_UNROLL
	for (int i = 0; i < 2; i++) {
		hopper_put_be(64, address + 8 * i, a->words[1 + i]);
		hopper_put_be(64, prefix + 8 * i, b->words[1 + i]);
	}
	return family - (u8)b->words[0] ?: hopper_prefix_order(family, address, prefix, b->words[0] >> 8);
}

/*
 * Everything that one bundle gives a router, as the only value of an array. The loader builds a new array and points
 * the map hopper_router at it, so a packet sees one bundle whole, and no cached key outlives its root key.
 */
struct hopper_router {
	u32 format;
	u32 slice_len; /* each CPU has a slice of `cache`: one slot to work in, then `slots` more */
	u32 slot_len;
	u32 slots;
	struct hopper_router_epoch epochs[2][HOPPER_LIVE_EPOCHS]; /* for data, then for control */
	struct hopper_summary summary;
	struct hopper_legacy_senders legacy_senders;
	struct hopper_exempt exempt[HOPPER_MAX_EXEMPT]; /* sorted */
	bool is_preemptible; /* in what was padding, so that the programs of release 0.1.0 take the same map */
	u32 unmanaged_count; /* likewise; if there are any, their table takes the end of `cache` */
	struct hopper_allowances allowances __attribute__((aligned(HOPPER_CACHE_LINE)));
	u8 cache[HOPPER_CACHE_LEN + sizeof(struct hopper_cache_slot)] __attribute__((aligned(HOPPER_CACHE_LINE)));
};

HOPPER_INLINE struct hopper_unmanaged *hopper_router_unmanaged(struct hopper_router *router)
{
	return (struct hopper_unmanaged *)(router->cache + HOPPER_CACHE_LEN) - 1;
}

#endif
