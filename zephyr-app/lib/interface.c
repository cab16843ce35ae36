/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The interface that stands between the stack and the ports, which stay up but carry no IP. */
#include "module.h"

LOG_MODULE_REGISTER(hopper, CONFIG_HOPPER_LOG_LEVEL);

BUILD_ASSERT(NET_TC_RX_COUNT > 0 && !IS_ENABLED(CONFIG_NET_TC_RX_SKIP_FOR_HIGH_PRIO),
	     "the stack must have a thread of its own for every packet that it receives");
BUILD_ASSERT(HOPPER_BUILT_SUITES != 0, "HOPPER needs a suite");

struct net_if *hopper_ports[HOPPER_PORTS];
static struct net_if *ours;
static struct net_mgmt_event_callback carrier_watch;

struct net_if *hopper_interface(void)
{
	return ours;
}

static void follow_carrier(struct net_mgmt_event_callback *watch, uint64_t event,
			   struct net_if *iface)
{
	bool any = false;

	ARRAY_FOR_EACH(hopper_ports, i) {
		any |= hopper_ports[i] && net_if_is_carrier_ok(hopper_ports[i]);
	}
	(any ? net_eth_carrier_on : net_eth_carrier_off)(ours);
}

static const struct ethernet_api *driver_of(struct net_if *port)
{
	return net_if_get_device(port)->api;
}

/* No offloads: a checksum must be whole before the tag covers it. */
static enum ethernet_hw_caps get_capabilities(const struct device *dev)
{
	return hopper_ports[0] ? net_eth_get_hw_capabilities(hopper_ports[0]) &
					 (ETHERNET_HW_FILTERING | ETHERNET_HW_VLAN) :
				 0;
}

static int set_config(const struct device *dev, enum ethernet_config_type type,
		      const struct ethernet_config *config)
{
	int result = -ENOTSUP;

	ARRAY_FOR_EACH(hopper_ports, i) {
		struct net_if *port = hopper_ports[i];

		if (type == ETHERNET_CONFIG_TYPE_FILTER && port && driver_of(port)->set_config) {
			result = driver_of(port)->set_config(net_if_get_device(port), type, config);
		}
	}
	return result;
}

/* The stack tells no socket of an error from here, and would only log it. The counters have it. */
static int send_frame(const struct device *dev, struct net_pkt *pkt)
{
	hopper_packets_send(pkt);
	return 0;
}

/* By now every driver has set its interface up, and none has been started. */
static int start(const struct device *dev)
{
	hopper_packets_start();
	if (!hopper_ports[0]) {
		LOG_ERR("there is no Ethernet port");
		return -ENODEV;
	}
	memcpy(hopper_node.mac, net_if_get_link_addr(hopper_ports[0])->addr,
	       sizeof(hopper_node.mac));
	net_if_set_link_addr(ours, hopper_node.mac, sizeof(hopper_node.mac), NET_LINK_ETHERNET);
	ARRAY_FOR_EACH(hopper_ports, i) {
		struct net_if *port = hopper_ports[i];

		if (!port) {
			continue;
		}
		net_if_flag_clear(port, NET_IF_IPV4);
		net_if_flag_clear(port, NET_IF_IPV6);
		/* smsc911x rounds a frame up to whole words, and wedges if that is more than the
		 * MTU allows. */
		net_if_set_mtu(port, HOPPER_LINK_MTU + 4);
		net_if_up(port);
		if (HOPPER_PORTS > 1 && net_if_set_promisc(port) == -ENOTSUP) {
			LOG_WRN("port%zu cannot take other stations' frames", i);
		}
	}
	follow_carrier(NULL, 0, NULL);
	return 0;
}

static void init(struct net_if *iface)
{
	size_t count = 0;

	/* Before there are ports, whose filter would have it register a second multicast monitor.
	 */
	ethernet_init(iface);
	ours = iface;
	STRUCT_SECTION_FOREACH(net_if, other) {
		if (other != ours && net_if_l2(other) == &NET_L2_GET_NAME(ETHERNET) &&
		    count < HOPPER_PORTS) {
			net_if_flag_set(other, NET_IF_NO_AUTO_START);
			hopper_ports[count++] = other;
		}
	}
	net_if_set_default(ours);
	net_if_carrier_off(ours);
	hopper_filters_install();
	net_mgmt_init_event_callback(&carrier_watch, follow_carrier,
				     NET_EVENT_IF_UP | NET_EVENT_IF_DOWN);
	net_mgmt_add_event_callback(&carrier_watch);
}

static const struct ethernet_api api = {
	.iface_api.init = init,
	.start = start,
	.get_capabilities = get_capabilities,
	.set_config = set_config,
	.send = send_frame,
};

ETH_NET_DEVICE_INIT(hopper, "hopper", NULL, NULL, NULL, NULL, CONFIG_ETH_INIT_PRIORITY, &api,
		    HOPPER_LINK_MTU);
