/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sends readings over UDP, and takes commands over UDP, TCP and bare Ethernet. */
#include <zephyr/net/net_if.h>
#ifdef CONFIG_HOPPER_FOLLOW
#include <hopper/hopper.h>
#endif

#include "sensor.h"

/* A socket that the configuration leaves out stays at -1. */
enum { UDP4, UDP6, TCP4, TCP6, CONNECTION, ETHERNET, READINGS, SOCKETS };

static struct zsock_pollfd sockets[SOCKETS];
static char text[4096 + 1];

static int listen_on(sa_family_t family, int type)
{
	struct sockaddr address = { .sa_family = family };
	int fd = zsock_socket(family, type, 0);

	net_sin(&address)->sin_port = htons(COMMAND_PORT);
	if (fd >= 0 && (zsock_bind(fd, &address, sizeof(address)) ||
			(type == SOCK_STREAM && zsock_listen(fd, 1)))) {
		zsock_close(fd);
		return -1;
	}
	return fd;
}

static int listen_on_ethernet(void)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htons(COMMAND_ETHERTYPE),
				       .sll_ifindex = net_if_get_by_iface(net_if_get_default()) };
	int fd = zsock_socket(AF_PACKET, SOCK_DGRAM, address.sll_protocol);

	if (fd >= 0) {
		zsock_bind(fd, (struct sockaddr *)&address, sizeof(address));
	}
	return fd;
}

static void replace(int which, int fd)
{
	if (sockets[which].fd >= 0) {
		zsock_close(sockets[which].fd);
	}
	sockets[which].fd = fd;
}

/* The reading leaves even if this fails, since the keys in force may still be good. */
static void catch_up(void)
{
#ifdef CONFIG_HOPPER_FOLLOW
	enum { AWAKE_SECONDS = 2, PATIENCE_SECONDS = 10 };
	int error =
		sensor_on_battery() ? hopper_sync(AWAKE_SECONDS, K_SECONDS(PATIENCE_SECONDS)) : 0;

	if (error) {
		printk("The sync has failed with error %d\n", error);
	}
#endif
}

static void send_reading(void)
{
	static sa_family_t family;
	static uint32_t number;
	struct sockaddr collector;

	catch_up();
	sensor_collector(&collector, READING_PORT);
	if (family != collector.sa_family) {
		family = collector.sa_family;
		replace(READINGS, zsock_socket(family, SOCK_DGRAM, 0));
	}
	zsock_sendto(sockets[READINGS].fd, text, sensor_reading(text, ++number), 0, &collector,
		     sizeof(collector));
}

static void serve(int which)
{
	struct sockaddr_storage peer;
	socklen_t peer_len = sizeof(peer);
	int fd = sockets[which].fd;
	ssize_t len, sent = 0;

	if (which == TCP4 || which == TCP6) {
		replace(CONNECTION, zsock_accept(fd, NULL, NULL));
		return;
	}
	len = zsock_recvfrom(fd, text, sizeof(text) - 1, ZSOCK_MSG_DONTWAIT,
			     (struct sockaddr *)&peer, &peer_len);
	if (which == CONNECTION && len <= 0 && (!len || errno != EAGAIN)) {
		replace(CONNECTION, -1);
	}
	if (len <= 0 || which == READINGS) {
		return;
	}
	len = sensor_command(text, len);
	if (which != CONNECTION) {
		zsock_sendto(fd, text, len, 0, (struct sockaddr *)&peer, peer_len);
	}
	for (ssize_t at = 0; which == CONNECTION && at < len && sent >= 0; at += sent) {
		sent = zsock_send(fd, text + at, len - at, 0);
	}
}

int main(void)
{
	int64_t last = 0;

	sensor_restore();
	ARRAY_FOR_EACH(sockets, i) {
		sockets[i] = (struct zsock_pollfd){ .fd = -1, .events = ZSOCK_POLLIN };
	}
	sockets[UDP4].fd = listen_on(AF_INET, SOCK_DGRAM);
	sockets[UDP6].fd = listen_on(AF_INET6, SOCK_DGRAM);
	sockets[TCP4].fd = listen_on(AF_INET, SOCK_STREAM);
	sockets[TCP6].fd = listen_on(AF_INET6, SOCK_STREAM);
	if (IS_ENABLED(CONFIG_NET_SOCKETS_PACKET)) {
		sockets[ETHERNET].fd = listen_on_ethernet();
	}
	printk("The sensor is running\n");

	for (;;) {
		int64_t wait = last + sensor_interval() - k_uptime_get();

		if (sensor_interval() && wait <= 0) {
			last = k_uptime_get();
			send_reading();
			wait = sensor_interval();
		}
		zsock_poll(sockets, SOCKETS, sensor_interval() ? wait : 1000);
		ARRAY_FOR_EACH(sockets, i) {
			if (sockets[i].fd >= 0 && sockets[i].revents) {
				serve(i);
			}
		}
	}
}
