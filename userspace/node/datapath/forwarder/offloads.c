// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <net/if.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "platform.h"
#include "base/failure.h"
#include "datapath/forwarder/offloads.h"

const char *const offload_names[OFFLOADS] = { "rx-lro", "rx-gro-hw", "rx-vlan-hw-parse", "rx-vlan-stag-hw-parse" };

enum { MAX_BLOCKS = 8 };

/* The kernel numbers its features as it likes, but alike for all interfaces. */
static u32 bits[OFFLOADS], blocks;

static int ask(const char *interface, void *command)
{
	struct ifreq request = { .ifr_data = command };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), result;

	if (fd < 0)
		return -1;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	result = ioctl(fd, SIOCETHTOOL, &request);
	close(fd);
	return result;
}

static void learn_bits(const char *interface)
{
	struct ethtool_gfeatures size = { .cmd = ETHTOOL_GFEATURES };
	struct ethtool_gstrings *names;

	if (ask(interface, &size) < 0 || size.size > MAX_BLOCKS)
		return;
	names = grow(NULL, 0, sizeof(*names) + 32 * size.size * ETH_GSTRING_LEN);
	*names = (struct ethtool_gstrings){ .cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES };
	if (!ask(interface, names)) {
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

	return bit < 32 * blocks && !ask(interface, &command) && command.get.features[bit / 32].active >> bit % 32 & 1;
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
	ask(interface, &command);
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
