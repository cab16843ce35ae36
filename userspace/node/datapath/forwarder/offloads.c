// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/ethtool.h>
#include <stdlib.h>

#include "base/failure.h"
#include "base/interfaces.h"
#include "datapath/forwarder/offloads.h"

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

static bool is_on(const char *interface, u32 bit)
{
	union {
		struct ethtool_gfeatures get;
		u8 room[sizeof(struct ethtool_gfeatures) + MAX_BLOCKS * sizeof(struct ethtool_get_features_block)];
	} command = { .get = { .cmd = ETHTOOL_GFEATURES, .size = blocks } };

	return bit < 32 * blocks && !link_ethtool(interface, &command) &&
	       command.get.features[bit / 32].active >> bit % 32 & 1;
}

static void turn_off(const char *interface, u32 bit)
{
	union {
		u8 room[sizeof(struct ethtool_sfeatures) + MAX_BLOCKS * sizeof(struct ethtool_set_features_block)];
		struct ethtool_sfeatures set;
	} command = {};

	command.set.cmd = ETHTOOL_SFEATURES;
	command.set.size = blocks;
	command.set.features[bit / 32].valid = 1u << bit % 32;
	link_ethtool(interface, &command);
}

bool offload_is_on(const char *interface, enum offload offload)
{
	if (!blocks)
		learn_bits(interface);
	return is_on(interface, bits[offload]);
}

const char *offloads_turn_off(const char *interface)
{
	const char *stuck = NULL;

	for (int i = 0; i < OFFLOADS; i++) {
		if (!offload_is_on(interface, i))
			continue;
		turn_off(interface, bits[i]);
		if (is_on(interface, bits[i]))
			stuck = stuck ?: offload_names[i];
		else
			warnx("turned %s off on %s", offload_names[i], interface);
	}
	return stuck;
}
