// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <stdlib.h>

#include "base/interfaces.h"
#include "joining/frames.h"

int frames_open(void)
{
	return socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void frames_listen(int socket)
{
	const struct sockaddr_ll everywhere = { .sll_family = AF_PACKET, .sll_protocol = htons(HOPPER_TYPE_JOIN) };

	bind(socket, (const struct sockaddr *)&everywhere, sizeof(everywhere));
}

static void broadcast(int socket, const u8 *frame, size_t len)
{
	struct hopper_join_place everyone = { .mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
	struct links links;

	if (list_links(&links))
		return;
	for_each_link(link, &links) {
		everyone.port = link->index;
		/* A bridge or a bond speaks for its ports. */
		if (link->has_carrier && (!link->master || link_is(link_by_index(&links, link->master), "vrf")))
			frames_send(socket, &everyone, frame, len);
	}
	free(links.all);
}

void frames_send(int socket, const struct hopper_join_place *to, const u8 *frame, size_t len)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htons(HOPPER_TYPE_JOIN),
				       .sll_halen = sizeof(to->mac) };

	if (!to)
		return broadcast(socket, frame, len);
	address.sll_ifindex = to->port;
	memcpy(address.sll_addr, to->mac, sizeof(to->mac));
	sendto(socket, frame, len, 0, (struct sockaddr *)&address, sizeof(address));
}

bool frames_receive(int socket, struct join_frame *frame)
{
	struct sockaddr_ll from = {};
	socklen_t from_len = sizeof(from);
	ssize_t len = recvfrom(socket, frame->bytes, sizeof(frame->bytes), 0, (struct sockaddr *)&from, &from_len);

	frame->len = len;
	frame->from.port = from.sll_ifindex;
	memcpy(frame->from.mac, from.sll_addr, sizeof(frame->from.mac));
	return len >= 0;
}
