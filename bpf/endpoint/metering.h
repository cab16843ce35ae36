/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The packets and bytes of each flow; see meter.h. A look-up in one of the kernel's hash tables would take several
 * percent of a small packet's time, so the counters lie in an array, each in the first free slot that its name leads
 * to.
 */
#ifndef HOPPER_ENDPOINT_METERING_H
#define HOPPER_ENDPOINT_METERING_H

#include "maps.h"

/* With 40,000 slots taken, one name in ten million finds none free. */
enum { SLOT_TRIES = 32 };
enum { BEING_NAMED = 0x100, MOST_RECENT_PACKETS = 256, MOST_RECENT_BYTES = 1 << 24 };

SINGLE_MAP(hopper_meter, BPF_MAP_TYPE_ARRAY, struct hopper_meter, 0);
TABLE(hopper_slots, BPF_MAP_TYPE_ARRAY, u32, struct hopper_slot, HOPPER_MAX_COUNTERS, BPF_F_MMAPABLE);

/* Nobody waits for a slot that is being named, so a flow may get a second. The reader adds them up. */
HOPPER_INLINE bool claim_slot(struct hopper_slot *slot, const struct hopper_flow *name)
{
	u64 *first = (u64 *)&slot->counter.name;

	if (*(volatile u64 *)first || __sync_val_compare_and_swap(first, 0, BEING_NAMED))
		return false;
	hopper_copy16(slot->counter.name.receiver, name->receiver);
	hopper_copy16(slot->counter.name.sender, name->sender);
	slot->counter.amount = (struct hopper_amount){};
	slot->recent = 0;
	__sync_lock_test_and_set(first, hopper_word_of_name(name, 0));
	return true;
}

/* A reader takes `recent` last, and so may be short for a moment, but never counts a packet twice. */
HOPPER_INLINE void add_to_slot(struct hopper_slot *slot, struct hopper_amount amount)
{
	u64 before = __sync_fetch_and_add(&slot->recent, amount.packets << HOPPER_RECENT_BYTE_BITS | amount.bytes);

	if (hopper_recent_amount(before).bytes < MOST_RECENT_BYTES &&
	    hopper_recent_amount(before).packets < MOST_RECENT_PACKETS)
		return;
	amount = hopper_recent_amount(__sync_lock_test_and_set(&slot->recent, 0));
	__sync_fetch_and_add(&slot->counter.amount.packets, amount.packets);
	__sync_fetch_and_add(&slot->counter.amount.bytes, amount.bytes);
}

HOPPER_INLINE int add_amount(const struct hopper_packet *packet, u32 way, struct hopper_amount amount)
{
	struct hopper_meter *meter;
	struct hopper_flow name;
	u32 place;

	hopper_name_counter(&name, packet, way);
	place = hopper_hash_name(&name, 0);
	HOPPER_KEEP_LOOP
	for (u32 step = 1; step <= SLOT_TRIES; place += step++) {
		u32 key = place % HOPPER_MAX_COUNTERS;
		struct hopper_slot *slot = bpf_map_lookup_elem(&hopper_slots, &key);

		if (!slot || (hopper_names_differ(&slot->counter.name, &name) && !claim_slot(slot, &name)))
			continue;
		add_to_slot(slot, amount);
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

	return add_amount(packet, way,
			  hopper_amount_of(packet, packet->payload_len, work->segment_len,
					   hopper_transport_len(packet, length_field)));
}

/* For a tagged packet that has passed. */
HOPPER_OUTLINE int meter_tagged(const struct hopper_packet *packet)
{
	HOPPER_NONNULL(packet);
	return add_amount(packet, HOPPER_WAY_RECEIVED, hopper_amount_of(packet, hopper_carried_len(packet), 0, 0));
}

#endif
