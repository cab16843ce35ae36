/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The checks between finding a packet's epoch and computing its MACs, and those that wait until it is decrypted. */
#ifndef HOPPER_FIELDS_H
#define HOPPER_FIELDS_H

#include "control.h"

HOPPER_INLINE u64 hopper_keep_above(u64 word, u32 bits)
{
	return bits < 64 ? word >> bits << bits : 0;
}

/* Clears the low bits of an address. */
HOPPER_INLINE void hopper_cut_address(u8 *address, u8 family, u32 free_bits)
{
	/* Counted from the end of the whole field, whose padding is zeros already. */
	u32 bits = free_bits + 8 * (16 - hopper_address_len(family));

	hopper_put_be(64, address + 8, hopper_keep_above(hopper_get_be(64, address + 8), bits));
	hopper_put_be(64, address, hopper_keep_above(hopper_get_be(64, address), bits > 64 ? bits - 64 : 0));
}

/* Where an address stands to a prefix of its family, as memcmp() says it, and 0 if it lies in that. */
HOPPER_INLINE int hopper_prefix_order(u8 family, const u8 *address, const u8 *prefix, u32 free_bits)
{
	u8 cut[16] __attribute__((aligned(8)));

	hopper_copy16(cut, address);
	if (free_bits)
		hopper_cut_address(cut, family, free_bits);
	HOPPER_UNROLL
	for (int at = 0; at < 16; at += 8)
		if (hopper_get_be(64, cut + at) != hopper_get_be(64, prefix + at))
			return hopper_get_be(64, cut + at) < hopper_get_be(64, prefix + at) ? -1 : 1;
	return 0;
}

/* For a flow that has free bits: whether it may. If so, cuts its addresses. */
HOPPER_OUTLINE int hopper_cut_flow(struct hopper_flow *flow, const struct hopper_broadcasts *broadcasts)
{
	if (!flow)
		return false;
	u32 bits = 8 * hopper_address_len(flow->family);

	if (flow->family == HOPPER_ETHERNET || flow->receiver_free >= bits || flow->sender_free >= bits ||
	    (flow->receiver_free && hopper_is_to_group(broadcasts, flow)))
		return false;
	hopper_cut_address(flow->receiver, flow->family, flow->receiver_free);
	hopper_cut_address(flow->sender, flow->family, flow->sender_free);
	return true;
}

/* False if the packet is `malformed` in this epoch. Otherwise it fills in the free bits and packet->keyed. */
HOPPER_INLINE bool hopper_read_tag(struct hopper_packet *packet, const u8 *tag, const struct hopper_params *params,
				   const struct hopper_broadcasts *broadcasts)
{
	u8 used = hopper_macs_at(params) + params->macs * params->mac_len;
	bool sealed = hopper_is_sealed(params->suite), for_secrets = sealed && !hopper_is_control(packet->epoch);
	u32 padding_mask = (1u << 8 * (-used & 3)) - 1;

	if (packet->tag_len != params->tag_len || hopper_get_le(32, tag + used) & padding_mask ||
	    (hopper_is_encrypted(&packet->flow) && !for_secrets))
		return false;
	packet->keyed = packet->flow;
	if (!sealed || !HOPPER_UNALIGNED(u16, tag + HOPPER_TAG_SEAL_LEN))
		return true;
	packet->keyed.receiver_free = packet->flow.receiver_free = tag[HOPPER_TAG_SEAL_LEN];
	packet->keyed.sender_free = packet->flow.sender_free = tag[HOPPER_TAG_SEAL_LEN + 1];
	return for_secrets && hopper_cut_flow(&packet->keyed, broadcasts);
}

HOPPER_INLINE bool hopper_has_right_port(const struct hopper_packet *packet)
{
	return !hopper_shows_ports(packet) ||
	       hopper_get_be(16, packet->flow.port) == hopper_port_field(packet, packet->flow.flags);
}

/* What follows hopper_read_tag(), once the node has looked for keys. */
HOPPER_INLINE enum hopper_verdict hopper_check_fields(const struct hopper_packet *packet, bool has_keys)
{
	if (!has_keys)
		return HOPPER_NO_KEY;
	return hopper_is_encrypted(&packet->flow) || hopper_has_right_port(packet) ? HOPPER_PASSED : HOPPER_WRONG_PORT;
}

/* Reads the ports of a packet whose payload has been decrypted. */
HOPPER_INLINE enum hopper_verdict hopper_check_decrypted(struct hopper_packet *packet, const u8 *payload)
{
	u32 clear = hopper_clear_len(packet);

	if (hopper_shows_ports(packet) && !hopper_read_ports(packet, payload + clear, packet->payload_len - clear))
		return HOPPER_MALFORMED;
	return hopper_has_right_port(packet) ? HOPPER_PASSED : HOPPER_WRONG_PORT;
}

#endif
