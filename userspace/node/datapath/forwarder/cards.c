// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/genetlink.h>
#include <linux/if_ether.h>
#include <stdio.h>
#include <unistd.h>

#include "base/rtnl.h"
#include "datapath/forwarder/cards.h"

/* The headers of Linux 6.1 lack the family netdev, which came with 6.3. */
enum { NETDEV_VERSION = 1, NETDEV_GET = 1, NETDEV_IFINDEX = 1, NETDEV_XDP_FEATURES = 3 };
enum { FEATURE_NATIVE = 1 << 0, FEATURE_FRAGS = 1 << 5 };

/* With larger pages, Intel's drivers use buffers of 2 KiB in place of 3. */
enum { SMALL_PAGE = 4096, INTEL_MTU = 3046, INTEL_MTU_WITH_LARGE_PAGES = 2022 };

enum frags { NO_FRAGS, FRAGS_IF_ANNOUNCED, FRAGS };

/* From the source of Linux 6.12. The names are those that `ethtool -i` gives, and an MTU of 0 means no native mode. */
static const struct driver {
	const char *pattern;
	u32 plain_mtu;
	enum frags frags;
	u8 restarts;
} drivers[] = {
	/* It holds a new MTU against the buffers that it has, and those fit 1,500 bytes with little to spare. */
	{ "igb", 1508, NO_FRAGS, RESTARTS_ON_ATTACH },
	{ "igc", ETH_DATA_LEN, NO_FRAGS, RESTARTS_ON_ATTACH | RESTARTS_ON_REPLACE },
	{ "@(i40e|ice)", INTEL_MTU, FRAGS_IF_ANNOUNCED, RESTARTS_ON_ATTACH },
	{ "ixgbe", INTEL_MTU, NO_FRAGS, RESTARTS_ON_ATTACH | RESTARTS_ON_MERGING },
	{ "e1000e", 0, NO_FRAGS, RESTARTS_ON_VLAN },
	{ "st_@(gmac|xgmac|mac100)", ETH_DATA_LEN, NO_FRAGS, RESTARTS_ON_ATTACH },
	{ "@(r8169|macb|bcmgenet)", 0, NO_FRAGS, 0 },
	{ "@(fec|am65-cpsw-nuss)", ANY_MTU, NO_FRAGS, RESTARTS_ON_ATTACH | RESTARTS_ON_REPLACE },
	{ "@(cpsw|cpsw-switch|tun)", ANY_MTU, NO_FRAGS, 0 },
	{ "mlx5_core", 3496, FRAGS_IF_ANNOUNCED, RESTARTS_ON_ATTACH | RESTARTS_ON_MERGING },
	{ "virtio_net", 3506, FRAGS_IF_ANNOUNCED, 0 },
	{ "veth", 3000, FRAGS, 0 },
	{ "*", ETH_DATA_LEN, FRAGS_IF_ANNOUNCED, RESTARTS_ON_ATTACH },
};

static int take_features(const struct nlmsghdr *message, void *features)
{
	const struct nlattr *found = rtnl_attribute(message, sizeof(struct genlmsghdr), NETDEV_XDP_FEATURES);

	if (found)
		*(u64 *)features = mnl_attr_get_u64(found);
	return MNL_CB_OK;
}

/* A kernel that cannot say leaves native mode to be tried. */
static u64 announced_features(const struct link *link)
{
	struct rtnl_request request;
	u64 features = FEATURE_NATIVE;

	if (!genl_begin(&request, "netdev", NETDEV_VERSION, NETDEV_GET)) {
		mnl_attr_put_u32(&request.message, NETDEV_IFINDEX, link->index);
		genl_ask_for(&request, take_features, &features);
	}
	return features;
}

struct card card_of(const struct link *link)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	const struct driver *driver = drivers;
	u64 features = announced_features(link);
	struct card card;

	link_ethtool(link->name, &info);
	while (fnmatch(driver->pattern, info.driver, FNM_EXTMATCH))
		driver++;
	card = (struct card){
		.is_known = strcmp(driver->pattern, "*"),
		/* A veth announces nothing until it has its peer. */
		.has_native = driver->frags == FRAGS || (driver->plain_mtu && features & FEATURE_NATIVE),
		.has_frags = driver->frags == FRAGS || (driver->frags != NO_FRAGS && features & FEATURE_FRAGS),
		.plain_mtu = driver->plain_mtu,
		.restarts = driver->restarts,
	};
	if (card.plain_mtu == INTEL_MTU && getpagesize() > SMALL_PAGE)
		card.plain_mtu = INTEL_MTU_WITH_LARGE_PAGES;
	snprintf(card.driver, sizeof(card.driver), "%s", info.driver[0] ? info.driver : "its driver");
	return card;
}
