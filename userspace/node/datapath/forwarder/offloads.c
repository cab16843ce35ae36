// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/ethtool.h>
#include <stdlib.h>

#include "base/failure.h"
#include "base/interfaces.h"
#include "datapath/forwarder/offloads.h"
#include "links/gate.h"

const char *const offload_names[OFFLOADS] = { "rx-lro", "rx-gro-hw", "rx-vlan-hw-parse", "rx-vlan-stag-hw-parse" };

enum { MAX_BLOCKS = 8 };

/* The kernel numbers its features as it likes, but alike for all interfaces. */
static u32 bits[OFFLOADS], blocks;

static void learn_bits(const char *interface)
{
	struct ethtool_gfeatures size = { .cmd = ETHTOOL_GFEATURES };
	struct ethtool_gstrings *names;

	if (link_ethtool(interface, &size) < 0 || size.size > MAX_BLOCKS)
		return;
	names = grow(NULL, 0, sizeof(*names) + 32 * size.size * ETH_GSTRING_LEN);
	*names = (struct ethtool_gstrings){ .cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES };
	if (!link_ethtool(interface, names)) {
		for (int i = 0; i < OFFLOADS; i++)
			while (bits[i] < names->len && strncmp((char *)names->data + bits[i] * ETH_GSTRING_LEN,
							       offload_names[i], ETH_GSTRING_LEN))
				bits[i]++;
		blocks = size.size;
	}
	free(names);
}

/* All zeros if the kernel does not know the offload. */
static struct ethtool_get_features_block state_of(const char *interface, enum offload offload)
{
	union {
		struct ethtool_gfeatures get;
		u8 room[sizeof(struct ethtool_gfeatures) + MAX_BLOCKS * sizeof(struct ethtool_get_features_block)];
	} command = { .get.cmd = ETHTOOL_GFEATURES };

	if (!blocks)
		learn_bits(interface);
	command.get.size = blocks;
	if (bits[offload] >= 32 * blocks || link_ethtool(interface, &command))
		return (struct ethtool_get_features_block){};
	return command.get.features[bits[offload] / 32];
}

bool offload_is_on(const char *interface, enum offload offload)
{
	u32 active = state_of(interface, offload).active;

	return active >> bits[offload] % 32 & 1;
}

bool offload_is_fixed(const char *interface, enum offload offload)
{
	u32 available = state_of(interface, offload).available;

	return !(available >> bits[offload] % 32 & 1);
}

bool offload_restarts(const struct link *link, const struct card *card, enum offload offload)
{
	return link->has_carrier && card->restarts & (offload_merges(offload) ? RESTARTS_ON_MERGING : RESTARTS_ON_VLAN);
}

/* Returns whether it is off now. */
static bool turn_off(const char *interface, enum offload offload)
{
	union {
		u8 room[sizeof(struct ethtool_sfeatures) + MAX_BLOCKS * sizeof(struct ethtool_set_features_block)];
		struct ethtool_sfeatures set;
	} command = {};

	if (!offload_is_on(interface, offload))
		return true;
	command.set.cmd = ETHTOOL_SFEATURES;
	command.set.size = blocks;
	command.set.features[bits[offload] / 32].valid = 1u << bits[offload] % 32;
	link_ethtool(interface, &command);
	if (offload_is_on(interface, offload))
		return false;
	warnx("turned %s off on %s", offload_names[offload], interface);
	return true;
}

static const char *turn_both_off(const struct link *link, enum offload first, enum offload second)
{
	bool first_is_off = turn_off(link->name, first), second_is_off = turn_off(link->name, second);

	return !first_is_off ? offload_names[first] : !second_is_off ? offload_names[second] : NULL;
}

const char *offloads_stop_merging(const struct link *link)
{
	return turn_both_off(link, OFFLOAD_LRO, OFFLOAD_GRO);
}

/*
 * No check reads a VLAN tag. All that stripping changes is that the verifier looks behind three tags in place of two,
 * and the filter drops the frames that this would let in.
 */
const char *offloads_stop_stripping(const struct link *link, const struct card *card, bool enforces)
{
	bool strips = offload_restarts(link, card, OFFLOAD_VLAN) ?
			      offload_is_on(link->name, OFFLOAD_VLAN) || offload_is_on(link->name, OFFLOAD_OUTER_VLAN) :
			      !!turn_both_off(link, OFFLOAD_VLAN, OFFLOAD_OUTER_VLAN);

	if (strips && enforces)
		return gate_limit_vlans(link->index) ? turn_both_off(link, OFFLOAD_VLAN, OFFLOAD_OUTER_VLAN) : NULL;
	gate_unlimit_vlans(link->index);
	return NULL;
}
