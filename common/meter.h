/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A host's or delegate's count of each flow's packets. The counters belong to no epoch and only ever rise, so a reader
 * needs no more than their mark. Only a flow of the policy can get one.
 */
#ifndef HOPPER_METER_H
#define HOPPER_METER_H

#include "packet.h"

enum { HOPPER_MAX_COUNTERS = 65536 };

/* Where a packet was seen. A delegate that judges its inside ports counts there too, since NAT may follow. */
enum hopper_way { HOPPER_WAY_SENT, HOPPER_WAY_RECEIVED, HOPPER_WAY_INSIDE };

/* A load that finds some `missed` takes a new mark and drops all counters, since most may be of flows long gone. */
struct hopper_meter {
	u64 mark; /* random, and 0 where nothing is counted */
	u64 began; /* in milliseconds after boot */
	u64 missed; /* packets that found no room for a counter */
};

/* A datagram is one packet, however it is cut up. Its bytes are those after its IP or Ethernet header. */
struct hopper_amount {
	u64 packets;
	u64 bytes;
};

struct hopper_counter {
	struct hopper_flow name; /* the flow as its keys have it, with the way in its `zero` */
	struct hopper_amount amount;
};

HOPPER_INLINE void hopper_name_counter(struct hopper_flow *name, const struct hopper_packet *packet, u8 way)
{
	const struct hopper_flow *keyed = &packet->keyed;

	/*
	 * An unmanaged host's record has only the first port of a range. The word is stored whole, since a processor
	 * stalls on reading one that has just been stored in parts.
	 */
	hopper_put_le(64, (u8 *)name,
		      keyed->family | keyed->flags << 8 | keyed->protocol << 16 | (u64)way << 24 |
			      (u64)hopper_get_le(16, packet->flow.port) << 32 | (u64)keyed->receiver_free << 48 |
			      (u64)keyed->sender_free << 56);
	hopper_copy16(name->receiver, keyed->receiver);
	hopper_copy16(name->sender, keyed->sender);
}

HOPPER_INLINE u64 hopper_word_of_name(const struct hopper_flow *name, u32 number)
{
	return HOPPER_UNALIGNED(u64, (const u8 *)name + 8 * number);
}

/* Only the policy chooses names, so this need not stand up to an attacker. */
HOPPER_INLINE u32 hopper_hash_name(const struct hopper_flow *name, u64 seed)
{
	const u64 odd = 0x9e3779b97f4a7c15ull;
	u64 receiver = hopper_word_of_name(name, 1) ^ hopper_word_of_name(name, 2) * odd;
	u64 sender = hopper_word_of_name(name, 3) ^ hopper_word_of_name(name, 4) * odd;
	u64 hash = (hopper_word_of_name(name, 0) ^ seed) * odd + (receiver ^ receiver >> 32) * 0xc2b2ae3d27d4eb4full +
		   (sender ^ sender >> 32) * 0x165667b19e3779f9ull;

	return (hash ^ hash >> 32) * odd >> 32;
}

HOPPER_INLINE bool hopper_names_differ(const struct hopper_flow *left, const struct hopper_flow *right)
{
	u64 difference = 0;

	HOPPER_UNROLL
	for (u32 i = 0; i < sizeof(*left) / 8; i++)
		difference |= hopper_word_of_name(left, i) ^ hopper_word_of_name(right, i);
	return difference;
}

/* The bytes of a tagged packet that count. */
HOPPER_INLINE u32 hopper_carried_len(const struct hopper_packet *packet)
{
	return packet->payload_len - hopper_clear_len(packet);
}

/* `segment_len` is 0, or else the kernel will cut the `len` bytes up, and repeat the first `header_len` in each. */
HOPPER_INLINE struct hopper_amount hopper_amount_of(const struct hopper_packet *packet, u32 len, u32 segment_len,
						    u32 header_len)
{
	u32 more = segment_len && len > header_len ? (len - header_len - 1) / segment_len : 0;

	return (struct hopper_amount){ !packet->fragment_offset + more, len + more * header_len };
}

enum { HOPPER_TCP_LENGTH_AT = 12, HOPPER_UDP_LEN = 8 };

/* `length_field` is the byte at HOPPER_TCP_LENGTH_AT of the transport header. */
HOPPER_INLINE u32 hopper_transport_len(const struct hopper_packet *packet, u8 length_field)
{
	return packet->flow.protocol == HOPPER_PROTO_TCP ? length_field / 16 * 4 : HOPPER_UDP_LEN;
}

#endif
