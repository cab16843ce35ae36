/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The interface that stands between the stack and the ports, which stay up but carry no IP. */
#include "kinds.h"

LOG_MODULE_REGISTER(hopper, CONFIG_HOPPER_LOG_LEVEL);

/* Null where its driver is not in the build, which cmake/interfaces.cmake then refuses. */
#define CHOSEN_DEVICE(name)                                                                     \
	COND_CODE_1(DT_HAS_CHOSEN(name), (device_get_binding(DEVICE_DT_NAME(DT_CHOSEN(name)))), \
		    (NULL))

struct net_if *hopper_ports[HOPPER_PORTS];
static struct net_if *ours;
__maybe_unused static struct net_mgmt_event_callback carrier_watch;

struct net_if *hopper_interface(void)
{
	return ours;
}

static bool has_carrier(void)
{
	bool any = HOPPER_HAS(LEAN);

	ARRAY_FOR_EACH(hopper_ports, i) {
		any |= hopper_ports[i] && net_if_is_up(hopper_ports[i]);
	}
	return any;
}

static void follow_carrier(struct net_mgmt_event_callback *watch, uint64_t event,
			   struct net_if *iface)
{
	(has_carrier() ? net_eth_carrier_on : net_eth_carrier_off)(ours);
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

/* The stack tells no socket of an error from here, and would only log it. See sockets.c. */
static int send_frame(const struct device *dev, struct net_pkt *pkt)
{
	hopper_packets_send(pkt);
	return 0;
}

/* Or the stack would give a closed interface the device's addresses. */
static void hold_closed_interfaces(struct net_if *first, struct net_if *end)
{
	for (struct net_if *iface = first; iface < end; iface++) {
		if (!hopper_kind_passes(hopper_kind_of(iface))) {
			net_if_flag_set(iface, NET_IF_NO_AUTO_START);
		}
	}
}

/* By now every driver has set its interface up, and those after ours have not been started. */
static int start(const struct device *dev)
{
	STRUCT_SECTION_END_EXTERN(net_if);

	hold_closed_interfaces(ours, STRUCT_SECTION_END(net_if));
	hopper_packets_start();
	if (!hopper_ports[0]) {
		LOG_ERR("there is no Ethernet port");
		return -ENODEV;
	}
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
	/* Some drivers learn their address only when they start. */
	memcpy(hopper_node.mac, net_if_get_link_addr(hopper_ports[0])->addr,
	       sizeof(hopper_node.mac));
	net_if_set_link_addr(ours, hopper_node.mac, sizeof(hopper_node.mac), NET_LINK_ETHERNET);
	/* At once, since two interfaces that start IPv6 on two threads can deadlock in the stack.
	 */
	if (has_carrier()) {
		net_if_carrier_on(ours);
	}
	follow_carrier(NULL, 0, NULL);
	return 0;
}

/* Those that the devicetree chooses, or else the first Ethernet interfaces. */
static void find_ports(void)
{
	const struct device *chosen[] = { CHOSEN_DEVICE(hopper_port),
					  CHOSEN_DEVICE(hopper_second_port) };

	ARRAY_FOR_EACH(hopper_ports, i) {
		STRUCT_SECTION_FOREACH(net_if, other) {
			if (!hopper_ports[i] && other != ours && other != hopper_ports[0] &&
			    net_if_l2(other) == &NET_L2_GET_NAME(ETHERNET) &&
			    (!DT_HAS_CHOSEN(hopper_port) ||
			     net_if_get_device(other) == chosen[i])) {
				hopper_ports[i] = other;
			}
		}
	}
}

static void init(struct net_if *iface)
{
	STRUCT_SECTION_START_EXTERN(net_if);

	/* Before there are ports, whose filter would have it register a second multicast monitor.
	 */
	ethernet_init(iface);
	ours = iface;
	find_ports();
	/* Only these have been set up by their drivers, and show their kind. */
	hold_closed_interfaces(STRUCT_SECTION_START(net_if), ours);
	net_if_set_default(ours);
	net_if_carrier_off(ours);
	hopper_filters_install();
	if (!HOPPER_HAS(LEAN)) {
		net_mgmt_init_event_callback(&carrier_watch, follow_carrier,
					     NET_EVENT_IF_UP | NET_EVENT_IF_DOWN);
		net_mgmt_add_event_callback(&carrier_watch);
	}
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
