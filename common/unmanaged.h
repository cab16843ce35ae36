/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The flows of unmanaged hosts, which travel untagged and are known only by their addresses and service. */
#ifndef HOPPER_UNMANAGED_H
#define HOPPER_UNMANAGED_H

#include "fields.h"

enum { HOPPER_MAX_UNMANAGED = 4096 };

/* A whole record of a bundle: the flows from `first` up to another port. */
struct hopper_unmanaged_flows {
	u8 header[4];
	u8 first[sizeof(struct hopper_flow)];
	u8 last_port[2];
	u8 zero[2];
};

/* In the order of hopper_unmanaged_order(). Only BPF needs the room. */
struct hopper_unmanaged {
	struct hopper_unmanaged_flows all[HOPPER_MAX_UNMANAGED];
};

/*
 * Where the packet's flow stands to the record at `place`, and 0 if that has it. It is then in packet->keyed. A later
 * fragment shows no ports, and so belongs to any flow of its addresses and protocol.
 */
HOPPER_OUTLINE int hopper_unmanaged_order(const struct hopper_unmanaged *table, u32 count, u32 place,
					  struct hopper_packet *packet)
{
	HOPPER_NONNULL(table && packet);
	const struct hopper_flow *flow = &packet->flow, *listed = &packet->keyed;
	const struct hopper_unmanaged_flows *record = &table->all[place % HOPPER_MAX_UNMANAGED];
	u32 port = hopper_get_be(16, flow->port);
	int order;

	if (place >= count)
		return -1;
	HOPPER_UNALIGNED(u64, &packet->keyed) = HOPPER_UNALIGNED(u64, record->first);
	hopper_copy16(packet->keyed.receiver, record->first + offsetof(struct hopper_flow, receiver));
	hopper_copy16(packet->keyed.sender, record->first + offsetof(struct hopper_flow, sender));
	order = flow->family - listed->family;
	order = order ?: hopper_prefix_order(flow->family, flow->receiver, listed->receiver, listed->receiver_free);
	order = order ?: hopper_prefix_order(flow->family, flow->sender, listed->sender, listed->sender_free);
	order = order ?: flow->protocol - listed->protocol;
	if (order || packet->fragment_offset)
		return order;
	if (flow->flags != listed->flags)
		return flow->flags - listed->flags;
	return port < hopper_get_be(16, listed->port) ? -1 : port > hopper_get_be(16, record->last_port);
}

HOPPER_OUTLINE int hopper_unmanaged_has(const struct hopper_unmanaged *table, u32 count, struct hopper_packet *packet)
{
	u32 place = 0;

	HOPPER_KEEP_LOOP
	for (u32 step = HOPPER_MAX_UNMANAGED / 2; step; step /= 2) {
		u32 before = (u32)hopper_unmanaged_order(table, count, place + step, packet) >> 31;

		/* Arithmetic and not a branch, of which BPF's verifier would walk every combination. */
		asm("" : "+r"(before));
		place += step * (1 - before);
	}
	return !hopper_unmanaged_order(table, count, place, packet);
}

/* For an untagged packet that could be read. Names its flow, and tries requests before replies, which need state. */
HOPPER_OUTLINE int hopper_find_unmanaged(const struct hopper_unmanaged *table, u32 count, struct hopper_packet *packet)
{
	if (!packet || !count)
		return false;
	HOPPER_KEEP_LOOP
	for (u32 turn = 0; turn <= HOPPER_PORT_FLAGS; turn++)
		if (hopper_try_flags(packet, turn % 2 * HOPPER_ANY_PORT | turn / 2 * HOPPER_REPLY) &&
		    hopper_unmanaged_has(table, count, packet))
			return true;
	return false;
}

#endif
