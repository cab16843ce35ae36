// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The frames that driver.bpf.c takes turns with. */
#include <stdlib.h>

#include "bench.h"

enum pool_kind { HONEST, FORGED, ZERO_TAGS, ONE_FLOW, FORGED_NETWORKS };

void parse_workload(const struct workload *work, struct hopper_head *head, struct hopper_packet *packet)
{
	struct hopper_link link;

	memset(head, 0, sizeof(*head));
	memcpy(head, work->frame, work->len < sizeof(*head) ? work->len : sizeof(*head));
	hopper_parse_link(head, work->len, &link);
	if (hopper_parse(head, &link, packet) != HOPPER_PASSED)
		abort();
}

void derive_keys(const struct workload *work, const struct hopper_flow *flow, u32 count, struct hopper_keys *keys)
{
	struct hopper_input input;

	hopper_derive_receiver(work->params.suite, work->roots, count, flow, &input, keys->bytes);
	hopper_derive_flow(work->params.suite, keys->bytes, count, flow, &input, keys->bytes);
}

/*
 * Copies of the frame's start, each from another sender, or in ONE_FLOW with another sequence number. Forged ones have
 * random addresses, seals and MACs.
 */
void fill_pool(const struct workload *work, enum pool_kind kind, u32 count, u8 *pool)
{
	const struct hopper_params *params = &work->params;
	struct hopper_packet packet;
	struct hopper_head head;
	struct hopper_keys keys;
	u32 address_len, seed = 1;

	parse_workload(work, &head, &packet);
	address_len = hopper_address_len(packet.flow.family);
	for (u32 i = 0; i < count; i++, pool += POOL_ENTRY_LEN) {
		struct hopper_message message = hopper_message_of(&head, &packet, params, (u8 *)work->frame, false);
		u8 *header = head.bytes + packet.header_at, *sender = header - 2 * address_len;

		hopper_put_be(32, sender + address_len - 4, 0x0a000001 + (kind == ONE_FLOW ? 0 : i));
		hopper_put_be(64, header + 8, (u64)(kind == ONE_FLOW ? i : 1));
		memcpy(packet.flow.sender, sender, address_len);
		memset(message.tag, 0, params->tag_len);
		if (kind == HONEST || kind == ONE_FLOW) {
			derive_keys(work, &packet.flow, hopper_key_count(params), &keys);
			hopper_message_tag(&message, &packet, keys.bytes);
		} else if (kind != ZERO_TAGS) {
			for (u32 at = 0; at < 2 * address_len; at++)
				sender[at] = rand_r(&seed);
			for (u32 at = 0; at < hopper_macs_at(params) + params->macs * params->mac_len; at++)
				message.tag[at] = rand_r(&seed) | 1;
			if (hopper_is_sealed(params->suite))
				memset(message.tag + HOPPER_TAG_SEAL_LEN, kind == FORGED_NETWORKS ? 8 : 0, 2);
			/* Or the free bits of a multicast address would make it malformed. */
			if (kind == FORGED_NETWORKS)
				sender[address_len] = 10;
		}
		memcpy(pool, head.bytes, POOL_ENTRY_LEN);
	}
}
