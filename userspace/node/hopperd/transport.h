/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The control flow on raw sockets, which work alike with the module and without. */
#ifndef HOPPER_TRANSPORT_H
#define HOPPER_TRANSPORT_H

#include "channel/channel.h"
#include "hopperd/datagram.h"

enum { TRANSPORT_SOCKETS = 2, TRANSPORT_PACKET_SIZE = 40 + DATAGRAM_OVERHEAD + HOPPER_MAX_DATAGRAM };

/* The addresses from which a node speaks. It has keys for the last two only while it moves: see moving.c. */
enum { SOURCE_LISTED, SOURCE_INVITED, SOURCE_EARLIER, SOURCE_COUNT };

struct control_source {
	struct control_keys keys;
	u32 epoch; /* the place of the one in use */
};

struct transport {
	int sockets[TRANSPORT_SOCKETS]; /* IPv4 and IPv6; -1 where the kernel has none */
	struct control_source sources[SOURCE_COUNT];
	u32 answered; /* the source at which the controller last answered */
	bool earlier_goes_first;
	u16 instance;
	u64 sequence;
	int last_error;
};

struct arrival {
	u8 bytes[TRANSPORT_PACKET_SIZE];
	enum hopper_verdict verdict;
	struct reply reply;
	u32 source; /* whose keys gave the verdict */
	u32 ifindex;
};

/* Needs CAP_NET_RAW, and no network. */
int transport_open(struct transport *transport);
/* From each source. The channel repeats what is lost, so a failure of all is only logged, and only when it is new. */
void transport_send(struct transport *transport, const u8 *message, size_t len, bool other_epoch);
/* False when nothing waits on that socket. */
bool transport_receive(const struct transport *transport, int which, struct arrival *arrival);

#endif
