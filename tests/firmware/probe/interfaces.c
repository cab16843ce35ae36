/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Interfaces with no hardware behind them, which say when a frame leaves. */
#include <zephyr/net/dummy.h>
#include <zephyr/net/ethernet.h>
#include <zephyr/net/ieee802154_radio.h>

#include "say.h"

static uint8_t address[8] = { 2, 0, 0, 0, 0, 2 };

static int send_frame(const struct device *dev, struct net_pkt *pkt)
{
	say("left %s", dev->name);
	return 0;
}

static void init_ethernet(struct net_if *iface)
{
	net_if_set_link_addr(iface, address, 6, NET_LINK_ETHERNET);
	ethernet_init(iface);
}

static void init_wifi(struct net_if *iface)
{
	((struct ethernet_context *)net_if_l2_data(iface))->eth_if_type = L2_ETH_IF_TYPE_WIFI;
	init_ethernet(iface);
}

static void init_serial(struct net_if *iface)
{
	net_if_set_link_addr(iface, address, 6, NET_LINK_DUMMY);
}

static void init_radio(struct net_if *iface)
{
	net_if_set_link_addr(iface, address, 8, NET_LINK_IEEE802154);
	ieee802154_init(iface);
	((struct ieee802154_context *)net_if_l2_data(iface))->channel = 11;
}

static enum ieee802154_hw_caps get_capabilities(const struct device *dev)
{
	return IEEE802154_HW_FCS | IEEE802154_HW_CSMA;
}

static int turn_on_or_off(const struct device *dev)
{
	return 0;
}

static int set_power(const struct device *dev, int16_t dbm)
{
	return 0;
}

static int transmit(const struct device *dev, enum ieee802154_tx_mode mode, struct net_pkt *pkt,
		    struct net_buf *part)
{
	return 0;
}

static const struct ethernet_api decoy = { .iface_api.init = init_ethernet, .send = send_frame };
static const struct ethernet_api wifi = { .iface_api.init = init_wifi, .send = send_frame };
static const struct dummy_api serial = { .iface_api.init = init_serial, .send = send_frame };
static const struct ieee802154_radio_api radio = {
	.iface_api.init = init_radio,
	.get_capabilities = get_capabilities,
	.set_txpower = set_power,
	.start = turn_on_or_off,
	.stop = turn_on_or_off,
	.tx = transmit,
};

ETH_NET_DEVICE_DT_DEFINE(DT_NODELABEL(decoy), NULL, NULL, NULL, NULL, 0, &decoy, NET_ETH_MTU);
ETH_NET_DEVICE_INIT(wlan, "wlan", NULL, NULL, NULL, NULL, 0, &wifi, NET_ETH_MTU);
NET_DEVICE_INIT(serial, "serial", NULL, NULL, NULL, NULL, 0, &serial, DUMMY_L2,
		NET_L2_GET_CTX_TYPE(DUMMY_L2), NET_ETH_MTU);
NET_DEVICE_INIT(radio, "radio", NULL, NULL, NULL, NULL, 0, &radio, IEEE802154_L2,
		NET_L2_GET_CTX_TYPE(IEEE802154_L2), IEEE802154_MTU);
