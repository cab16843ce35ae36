/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding what is kept for an address, which may be part of a network. */
#ifndef HOPPER_ENDPOINT_NETWORKS_H
#define HOPPER_ENDPOINT_NETWORKS_H

#include "maps.h"

/* Cuts one end of the flow to the prefix that it lies in, if `cutting` has one. */
HOPPER_OUTLINE int cut_end(const struct hopper_config *config, u32 cutting, struct hopper_flow *flow, u32 is_sender)
{
	HOPPER_NONNULL(config && flow);
	struct hopper_prefix_key key = {
		8 * (sizeof(key) - sizeof(key.len)), config->generation, cutting, flow->family, {}
	};
	u8 *address = is_sender ? flow->sender : flow->receiver;
	const u32 *free_bits;

	hopper_copy16(key.address, address);
	free_bits = bpf_map_lookup_elem(&hopper_prefixes, &key);
	*(is_sender ? &flow->sender_free : &flow->receiver_free) = free_bits ? *free_bits : 0;
	if (free_bits)
		hopper_cut_address(address, flow->family, *free_bits);
	return 0;
}

/* As the keys of the epoch at this place have it. */
HOPPER_INLINE void cut_ends(const struct hopper_config *config, u32 epoch, struct hopper_flow *flow)
{
	if (!config->has_networks)
		return;
	cut_end(config, epoch, flow, false);
	cut_end(config, epoch, flow, true);
}

/* For the kinds of entry that have only an address. Only a floating one has a `place` other than 0. */
HOPPER_INLINE struct hopper_entry *find_address(struct work *work, const struct hopper_config *config, u16 kind,
						u16 place, u8 family, const u8 *address)
{
	work->key.flow = (struct hopper_flow){ .family = family };
	hopper_copy16(work->key.flow.receiver, address);
	if (config->has_networks)
		cut_end(config, kind, &work->key.flow, false);
	return find_entry(work, config, kind, place);
}

/* Whether we send on an encrypted flow between its two addresses. It keeps off the work space. */
HOPPER_OUTLINE int has_secrets(const struct hopper_config *config, const struct hopper_flow *flow)
{
	HOPPER_KEEP_LOOP
	for (u32 epoch = 0; config && flow && epoch < HOPPER_LIVE_EPOCHS && epoch <= config->has_networks; epoch++) {
		struct hopper_entry_key key = { hopper_pair_of(flow), config->generation, HOPPER_ENTRY_PAIR, 0 };

		cut_ends(config, epoch, &key.flow);
		key.flow.receiver_free = key.flow.sender_free = 0;
		if (bpf_map_lookup_elem(&hopper_entries, &key))
			return true;
	}
	return false;
}

#endif
