/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The packets and bytes of each flow; see meter.h. */
#ifndef HOPPER_ENDPOINT_METERING_H
#define HOPPER_ENDPOINT_METERING_H

#include "maps.h"
#include "meter.h"

SINGLE_MAP(hopper_meter, BPF_MAP_TYPE_ARRAY, struct hopper_meter, 0);
TABLE(hopper_amounts, BPF_MAP_TYPE_HASH, struct hopper_flow, struct hopper_amount, HOPPER_MAX_COUNTERS,
      BPF_F_NO_PREALLOC);

HOPPER_OUTLINE int add_amount(const struct hopper_packet *packet, u32 way, u32 packets, u32 bytes)
{
	HOPPER_NONNULL(packet);
	struct hopper_amount *amount;
	struct hopper_meter *meter;
	struct hopper_flow name;

	hopper_name_counter(&name, packet, way);
	amount = bpf_map_lookup_elem(&hopper_amounts, &name);
	if (!amount) {
		bpf_map_update_elem(&hopper_amounts, &name, &(struct hopper_amount){}, BPF_NOEXIST);
		amount = bpf_map_lookup_elem(&hopper_amounts, &name);
	}
	if (amount) {
		__sync_fetch_and_add(&amount->packets, packets);
		__sync_fetch_and_add(&amount->bytes, bytes);
		return 0;
	}
	meter = only_value(&hopper_meter);
	if (meter)
		__sync_fetch_and_add(&meter->missed, 1);
	return 0;
}

/* For a packet that hopper_parse_plain() has read, and whose flow has been found. */
HOPPER_OUTLINE int meter_plain(const struct work *work, u32 way)
{
	HOPPER_NONNULL(work);
	const struct hopper_packet *packet = &work->packet;
	u8 length_field = work->head.bytes[(packet->header_at & 0x7f) + HOPPER_TCP_LENGTH_AT];
	struct hopper_amount amount = hopper_amount_of(packet, packet->payload_len, work->segment_len,
						       hopper_transport_len(packet, length_field));

	return add_amount(packet, way, amount.packets, amount.bytes);
}

/* For a tagged packet that has passed. */
HOPPER_OUTLINE int meter_tagged(const struct hopper_packet *packet)
{
	HOPPER_NONNULL(packet);
	return add_amount(packet, HOPPER_WAY_RECEIVED, !packet->fragment_offset, hopper_carried_len(packet));
}

#endif
