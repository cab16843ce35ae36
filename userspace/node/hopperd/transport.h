/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The control flow on raw sockets, which work alike with the module and without. */
#ifndef HOPPER_TRANSPORT_H
#define HOPPER_TRANSPORT_H

#include "channel/channel.h"
#include "hopperd/datagram.h"

enum { TRANSPORT_SOCKETS = 2, TRANSPORT_PACKET_SIZE = 40 + DATAGRAM_OVERHEAD + HOPPER_MAX_DATAGRAM };

struct transport {
	int sockets[TRANSPORT_SOCKETS]; /* IPv4 and IPv6; -1 where the kernel has none */
	struct control_keys keys;
	u32 epoch; /* the place of the one in use */
	u16 instance;
	u64 sequence;
	int last_error;
};

struct arrival {
	u8 bytes[TRANSPORT_PACKET_SIZE];
	enum hopper_verdict verdict;
	struct reply reply;
	u32 ifindex;
};

/* Needs CAP_NET_RAW, and no network. */
int transport_open(struct transport *transport);
/* Takes a bundle's control epochs, and goes back to the one for sending. */
void transport_configure(struct transport *transport, const struct hopper_bundle *bundle);
/* The channel repeats what is lost, so a failure is only logged, and only when it is new. */
void transport_send(struct transport *transport, const u8 *message, size_t len, bool other_epoch);
/* False when nothing waits on that socket. */
bool transport_receive(const struct transport *transport, int which, struct arrival *arrival);

#endif
