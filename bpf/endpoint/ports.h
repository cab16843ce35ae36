/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The interfaces that have our programs. */
#ifndef HOPPER_ENDPOINT_PORTS_H
#define HOPPER_ENDPOINT_PORTS_H

#include <linux/pkt_cls.h>

#include "stamps.h"

/* Other filters still get their turn. */
#define GO_ON TC_ACT_UNSPEC

HOPPER_OUTLINE int place_of(const struct hopper_endpoint *endpoint, u32 ifindex)
{
	HOPPER_KEEP_LOOP
	for (int place = 0; endpoint && place < HOPPER_MAX_PORTS; place++)
		if (endpoint->ports[place].ifindex == ifindex)
			return place;
	return -1;
}

HOPPER_INLINE struct hopper_port *port_of(struct hopper_endpoint *endpoint, u32 ifindex)
{
	u64 place = (u32)place_of(endpoint, ifindex);

	return place < HOPPER_MAX_PORTS ? &endpoint->ports[at_most(place, PLACE_MASK)] : NULL;
}

#endif
