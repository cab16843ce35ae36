/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Says what its sockets hear, and uses sockets and interfaces as the shell tells it. */
#include <hopper/hopper.h>
#include <stdlib.h>
#include <zephyr/net/ethernet.h>
#include <zephyr/net/socket.h>
#include <zephyr/settings/settings.h>

#include "say.h"

enum { PORT = 4000 };

static uint8_t halves[2][100];
static size_t half_len;
static K_SEM_DEFINE(splitting, 0, 1);

/* It also brings the interface up, as an application might. */
static struct net_if *named(const char *name)
{
	struct net_if *iface = net_if_lookup_by_dev(device_get_binding(name));

	net_if_up(iface);
	return iface;
}

static int tell(const struct shell *sh, int fd, int result)
{
	const char *error = errno == EPERM	  ? "EPERM" :
			    errno == ECONNREFUSED ? "ECONNREFUSED" :
						    "other";

	shell_print(sh, "result: %s", result < 0 ? error : "done");
	return zsock_close(fd);
}

static int take(const struct shell *sh, size_t argc, char **argv)
{
	struct net_if *iface = named(argv[1]);
	uint8_t frame[200];
	size_t len = hex2bin(argv[2], strlen(argv[2]), frame, sizeof(frame));
	struct net_pkt *pkt = net_pkt_rx_alloc_with_buffer(iface, len, AF_UNSPEC, 0, K_FOREVER);

	return net_pkt_write(pkt, frame, len) ?: net_recv_data(iface, pkt);
}

static int reach(const struct shell *sh, size_t argc, char **argv)
{
	bool tcp = !strcmp(argv[0], "tcp");
	struct sockaddr to = { 0 };
	int fd;

	net_ipaddr_parse(argv[1], strlen(argv[1]), &to);
	fd = zsock_socket(to.sa_family, tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
	return tell(sh, fd,
		    tcp ? zsock_connect(fd, &to, sizeof(to)) :
			  zsock_sendto(fd, "hello", 5, 0, &to, sizeof(to)));
}

static int frame(const struct shell *sh, size_t argc, char **argv)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET,
				  .sll_protocol = htons(strtol(argv[2], NULL, 16)),
				  .sll_ifindex = net_if_get_by_iface(named(argv[1])),
				  .sll_addr = { 2, 0, 0, 0, 0, 1 } };
	int fd = zsock_socket(AF_PACKET, SOCK_DGRAM, to.sll_protocol);

	zsock_bind(fd, (struct sockaddr *)&to, sizeof(to));
	return tell(sh, fd, zsock_sendto(fd, "hello", 5, 0, (struct sockaddr *)&to, sizeof(to)));
}

static int fault(const struct shell *sh, size_t argc, char **argv)
{
	return settings_save_one("probe/fault", argv[1], strlen(argv[1]));
}

static int split(const struct shell *sh, size_t argc, char **argv)
{
	ARRAY_FOR_EACH(halves, i) {
		half_len = hex2bin(argv[1 + i], strlen(argv[1 + i]), halves[i], sizeof(halves[i]));
	}
	k_sem_give(&splitting);
	return 0;
}

/* Sends two fragments again and again, and spends nearly all of its time between the two. */
static void send_halves(void *a, void *b, void *c)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET };
	int fd;

	k_sem_take(&splitting, K_FOREVER);
	to.sll_ifindex = net_if_get_by_iface(hopper_interface());
	fd = zsock_socket(AF_PACKET, SOCK_RAW, 0);
	zsock_bind(fd, (struct sockaddr *)&to, sizeof(to));
	for (;;) {
		zsock_sendto(fd, halves[0], half_len, 0, (struct sockaddr *)&to, sizeof(to));
		k_msleep(50);
		zsock_sendto(fd, halves[1], half_len, 0, (struct sockaddr *)&to, sizeof(to));
	}
}

K_THREAD_DEFINE(splitter, 2048, send_halves, NULL, NULL, NULL, 2, 0, 0);

/* clang-format off */
SHELL_STATIC_SUBCMD_SET_CREATE(commands,
	SHELL_CMD_ARG(fault, NULL, "aes, sha256 or none", fault, 2, 0),
	SHELL_CMD_ARG(frame, NULL, "DEVICE ETHERTYPE", frame, 3, 0),
	SHELL_CMD_ARG(split, NULL, "HEX HEX", split, 3, 0),
	SHELL_CMD_ARG(take, NULL, "DEVICE HEX", take, 3, 0),
	SHELL_CMD_ARG(tcp, NULL, "ADDRESS:PORT", reach, 2, 0),
	SHELL_CMD_ARG(udp, NULL, "ADDRESS:PORT", reach, 2, 0),
	SHELL_SUBCMD_SET_END);
/* clang-format on */

SHELL_CMD_REGISTER(probe, &commands, NULL, NULL);

static int listen_on(sa_family_t family)
{
	struct sockaddr address = { .sa_family = family };
	int fd = zsock_socket(family, SOCK_DGRAM, 0);

	net_sin(&address)->sin_port = htons(PORT);
	zsock_bind(fd, &address, sizeof(address));
	return fd;
}

int main(void)
{
	struct sockaddr_ll supplicant = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(NET_ETH_PTYPE_EAPOL),
		.sll_ifindex =
			net_if_get_by_iface(net_if_lookup_by_dev(device_get_binding("wlan"))),
	};
	struct zsock_pollfd sockets[] = {
		{ zsock_socket(AF_PACKET, SOCK_DGRAM, supplicant.sll_protocol), ZSOCK_POLLIN },
		{ listen_on(AF_INET), ZSOCK_POLLIN },
		{ listen_on(AF_INET6), ZSOCK_POLLIN },
	};

	zsock_bind(sockets[0].fd, (struct sockaddr *)&supplicant, sizeof(supplicant));
	while (!shell_ready(shell_backend_uart_get_ptr())) {
		k_msleep(10);
	}
	say("The probe is running");
	while (zsock_poll(sockets, ARRAY_SIZE(sockets), -1) > 0) {
		ARRAY_FOR_EACH_PTR(sockets, one) {
			char text[16] = "";

			if (one->revents && zsock_recv(one->fd, text, sizeof(text) - 1, 0) > 0) {
				say("heard %s", text);
			}
		}
	}
	return 0;
}
