/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A datagram reaches us as fragments, one by one. This is what the later ones need to know of the first. */
#ifndef HOPPER_ENDPOINT_FRAGMENTS_H
#define HOPPER_ENDPOINT_FRAGMENTS_H

#include "maps.h"

/* The flow's port field is 0. */
struct datagram {
	struct hopper_flow flow;
	u32 id;
	u32 began; /* the second in which the first came by, ANY_TIME, or UNDER_GENERATION and its bundle's */
};

enum { ANY_TIME = 0, FIRST_SECOND = 2, UNDER_GENERATION = 1u << 31 };

struct ports {
	u16 source;
	u16 destination;
};

TABLE(hopper_cut, BPF_MAP_TYPE_LRU_HASH, struct datagram, struct ports, 8192, 0);

HOPPER_INLINE struct ports *find_first(struct datagram *datagram, u32 began)
{
	datagram->began = began;
	return bpf_map_lookup_elem(&hopper_cut, datagram);
}

HOPPER_INLINE bool note_first(struct datagram *datagram, u32 began, const struct hopper_packet *packet)
{
	struct ports first = { packet->source_port, packet->destination_port };

	datagram->began = began;
	return !bpf_map_update_elem(&hopper_cut, datagram, &first, BPF_ANY);
}

/*
 * False for a later fragment whose first has not come by. Identifications come round again, so a node with secrets soon
 * forgets: a fragment of one that overtook its first could otherwise leave on an earlier datagram's clear flow. A node
 * without any notes the time too, since it may have some by the next fragment.
 */
HOPPER_OUTLINE int recall_ports(struct hopper_packet *packet, const struct hopper_config *config)
{
	if (!packet || !config || !packet->in_pieces)
		return true;
	struct datagram datagram = { packet->flow, packet->fragment_id, ANY_TIME };
	u32 now = FIRST_SECOND + bpf_ktime_get_coarse_ns() / HOPPER_SECOND;
	struct ports *known;

	if (!packet->fragment_offset)
		return note_first(&datagram, now, packet) &&
		       (config->encrypted_flows || note_first(&datagram, ANY_TIME, packet));
	known = find_first(&datagram, now) ?: find_first(&datagram, now - 1);
	if (!known && !config->encrypted_flows)
		known = find_first(&datagram, ANY_TIME);
	if (!known)
		return false;
	packet->source_port = known->source;
	packet->destination_port = known->destination;
	return true;
}

/* While the bundle before lingers: whether this is the rest of a datagram that began under it. */
HOPPER_OUTLINE int began_earlier(const struct hopper_packet *packet, const struct hopper_config *config)
{
	if (!packet || !config)
		return false;
	struct datagram datagram = { packet->flow, packet->fragment_id, ANY_TIME };

	if (packet->fragment_offset)
		return !find_first(&datagram, UNDER_GENERATION | config->generation);
	note_first(&datagram, UNDER_GENERATION | config->generation, packet);
	return false;
}

/* A receiver joins no pieces that differ in their suite or their encryption, so a datagram keeps to one bundle. */
HOPPER_INLINE struct hopper_config *config_for(const struct hopper_packet *packet, struct hopper_endpoint *endpoint,
					       struct hopper_config *config)
{
	u32 lingering = packet->in_pieces ? *(volatile u8 *)&endpoint->lingering : 0;

	if (!lingering || !began_earlier(packet, config))
		return config;
	return &endpoint->configs[at_most(lingering - 1, 1)];
}

#endif
