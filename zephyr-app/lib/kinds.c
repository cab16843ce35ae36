/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include <zephyr/net/virtual.h>

#include "kinds.h"

#define HAS_L2(iface, option, l2) \
	(IS_ENABLED(CONFIG_NET_L2_##option) && net_if_l2(iface) == &NET_L2_GET_NAME(l2))

struct hopper_kind_counts hopper_kind_counts;

bool hopper_is_wifi(struct net_if *iface)
{
	return !HOPPER_HAS(LEAN) && HAS_L2(iface, ETHERNET, ETHERNET) &&
	       net_eth_type_is_wifi(iface);
}

enum hopper_kind hopper_kind_of(struct net_if *iface)
{
	if (iface == hopper_interface()) {
		return HOPPER_KIND_OURS;
	}
	if (iface == hopper_ports[0] || iface == hopper_ports[HOPPER_PORTS - 1]) {
		return HOPPER_KIND_PORT;
	}
	if (net_if_is_ip_offloaded(iface) || net_if_is_socket_offloaded(iface)) {
		return HOPPER_KIND_OFFLOADED;
	}
	if (HAS_L2(iface, ETHERNET, ETHERNET)) {
		return hopper_is_wifi(iface) ? HOPPER_KIND_WIFI : HOPPER_KIND_ETHERNET;
	}
	/* A VLAN or a tunnel: its frames meet the filters again on the interface below. */
	if (HAS_L2(iface, VIRTUAL, VIRTUAL) && net_virtual_get_iface(iface)) {
		return HOPPER_KIND_STACKED;
	}
	/* Drivers for real links, such as SLIP, use the dummy link layer too. */
	if (IS_ENABLED(CONFIG_NET_LOOPBACK) && !strcmp(net_if_get_device(iface)->name, "lo")) {
		return HOPPER_KIND_LOOPBACK;
	}
	if (HAS_L2(iface, CANBUS_RAW, CANBUS_RAW)) {
		return HOPPER_KIND_CAN;
	}
	if (HAS_L2(iface, IEEE802154, IEEE802154)) {
		return HOPPER_KIND_IEEE802154;
	}
	if (HAS_L2(iface, OPENTHREAD, OPENTHREAD)) {
		return HOPPER_KIND_OPENTHREAD;
	}
	return HAS_L2(iface, PPP, PPP) ? HOPPER_KIND_PPP : HOPPER_KIND_OTHER;
}
