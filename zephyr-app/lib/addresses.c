/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Gives the interface the addresses and routers that the policy has for this node. */
#include "module.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

#define FOR_EVER UINT32_MAX

static bool is_listed(struct hopper_records settings, u8 family, const void *address)
{
	return hopper_find_address(settings, HOPPER_RECORD_ADDRESS, family, address) ||
	       hopper_find_address(settings, HOPPER_RECORD_SOURCE, family, address);
}

static void add_ipv4(const u8 *bytes, const struct hopper_router_record *router)
{
	struct net_in_addr address, mask = { 0 }, gateway = { 0 };

	memcpy(&address, bytes, sizeof(address));
	if (router) {
		memcpy(&gateway, router->address.bytes, sizeof(gateway));
		mask.s_addr = net_htonl(~0ull << 32 >> router->prefix_len);
	}
	if (!net_if_ipv4_addr_add(hopper_interface(), &address, NET_ADDR_MANUAL, 0)) {
		LOG_ERR("no room for an address: raise CONFIG_NET_IF_UNICAST_IPV4_ADDR_COUNT");
	}
	net_if_ipv4_set_netmask_by_addr(hopper_interface(), &address, &mask);
	net_if_ipv4_set_gw(hopper_interface(), &gateway);
}

static void add_ipv6(const u8 *bytes, const struct hopper_router_record *router)
{
	struct net_if *iface = hopper_interface();
	struct net_if_router *fixed = net_if_ipv6_router_find_default(iface, NULL);
	struct net_in6_addr address;

	memcpy(&address, bytes, sizeof(address));
	if (!net_if_ipv6_addr_add(iface, &address, NET_ADDR_MANUAL, 0)) {
		LOG_ERR("no room for an address: raise CONFIG_NET_IF_UNICAST_IPV6_ADDR_COUNT");
	}
	if (fixed && fixed->is_infinite &&
	    (!router || memcmp(&fixed->address.in6_addr, router->address.bytes, 16))) {
		net_if_ipv6_router_rm(fixed);
	}
	if (!router) {
		return;
	}
	memcpy(&address, router->address.bytes, sizeof(address));
	fixed = net_if_ipv6_router_lookup(iface, &address) ?:
			net_if_ipv6_router_add(iface, &address, 0);
	/* The stack's own way has no default router that lasts. */
	if (fixed) {
		fixed->is_default = true;
	}
	net_if_ipv6_prefix_add(iface, &address, router->prefix_len, FOR_EVER);
}

static void remove_unlisted(struct net_if *iface, struct net_if_addr *entry, void *argument)
{
	const struct hopper_records *settings = argument;
	struct net_addr *address = &entry->address;

	if (entry->addr_type != NET_ADDR_MANUAL) {
		return;
	}
	if (IS_ENABLED(CONFIG_NET_IPV4) && address->family == NET_AF_INET) {
		if (!is_listed(*settings, HOPPER_IPV4, &address->in_addr)) {
			net_if_ipv4_addr_rm(iface, &address->in_addr);
		}
	} else if (IS_ENABLED(CONFIG_NET_IPV6) &&
		   !is_listed(*settings, HOPPER_IPV6, &address->in6_addr)) {
		net_if_ipv6_addr_rm(iface, &address->in6_addr);
	}
}

void hopper_addresses_set(struct hopper_records settings)
{
	struct hopper_records records = settings;
	/* A forwarder that is no host has only the address from which it reaches the controller. */
	bool is_host = hopper_find(settings, HOPPER_RECORD_ADDRESS, "", 0);
	const u8 *one;

	if (IS_ENABLED(CONFIG_NET_IPV4)) {
		net_if_ipv4_addr_foreach(hopper_interface(), remove_unlisted, &settings);
	}
	if (IS_ENABLED(CONFIG_NET_IPV6)) {
		net_if_ipv6_addr_foreach(hopper_interface(), remove_unlisted, &settings);
	}
	while ((one = hopper_records_next(&records, is_host ? HOPPER_RECORD_ADDRESS :
							      HOPPER_RECORD_SOURCE))) {
		const void *router = hopper_find(settings, HOPPER_RECORD_ROUTER, one, 1);

		if (IS_ENABLED(CONFIG_NET_IPV4) && one[0] == HOPPER_IPV4) {
			add_ipv4(one + 1, router);
		} else if (IS_ENABLED(CONFIG_NET_IPV6) && one[0] == HOPPER_IPV6) {
			add_ipv6(one + 1, router);
		} else if (one[0] == HOPPER_ETHERNET &&
			   memcmp(one + 1, hopper_node.mac, sizeof(hopper_node.mac))) {
			LOG_WRN("the policy has another MAC address for this device");
		}
	}
}
