/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Where a packet comes from travels with it, from one of our hooks to the next, in its tc_index. Any other tc program
 * that accepts the packet overwrites that field, so a delegate keeps a copy in the mark, unless the packet has one.
 */
#ifndef HOPPER_ENDPOINT_STAMPS_H
#define HOPPER_ENDPOINT_STAMPS_H

#include "maps.h"

enum origin {
	FORWARDED = 0x4800,
	FROM_DEVICE = 0x4820, /* and from that device's own addresses */
	FROM_INSIDE = 0x4840, /* but not to be tagged */
	FROM_OUTSIDE = 0x4860, /* and checked */
	LET_THROUGH = 0x4880, /* but it would have been dropped at `enforce` */
	FROM_HERE = 0x48a0,
	DECRYPTED = 0x48c0, /* from outside, where it must not go again as it is */
	NO_OWN_FLOW = 0x48e0, /* from a device with no flow for such a request, so NAT must not lend it one of ours */
};

/* Through the veth pair, the place of its port travels too. The mark keeps off the bits that Kubernetes and Tailscale
 * use. */
enum { PLACE_MASK = HOPPER_MAX_PORTS - 1, ORIGIN_BITS = 0xe0, STAMP_MARK = 0x101a };

HOPPER_INLINE bool has_our_mark(const struct __sk_buff *skb)
{
	return (skb->mark & ~ORIGIN_BITS) == STAMP_MARK;
}

HOPPER_INLINE void unstamp(struct __sk_buff *skb)
{
	skb->tc_index = 0;
	if (has_our_mark(skb))
		skb->mark = 0;
}

HOPPER_INLINE void stamp(struct __sk_buff *skb, const struct hopper_config *config, enum origin origin)
{
	/* The second is what a later tcx program's verdict puts in the first. */
	skb->tc_index = origin;
	skb->tc_classid = origin;
	if (config->summary.is_delegate && (!skb->mark || has_our_mark(skb)))
		skb->mark = STAMP_MARK | (origin & ORIGIN_BITS);
}

/* One of the stamps that our ports give, or 0. A reply of the machine's own can inherit a mark. */
HOPPER_INLINE u32 stamp_of(const struct __sk_buff *skb)
{
	u32 origin = skb->tc_index;

	if ((origin & ~ORIGIN_BITS) != FORWARDED)
		origin = skb->ingress_ifindex && has_our_mark(skb) ? FORWARDED | (skb->mark & ORIGIN_BITS) : 0;
	return origin == FORWARDED || origin == FROM_HERE ? 0 : origin;
}

#endif
