/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The frames of joining on a packet socket. A port is an interface's index. */
#ifndef HOPPER_JOINING_FRAMES_H
#define HOPPER_JOINING_FRAMES_H

#include "join/frame.h"

struct join_frame {
	struct hopper_join_place from;
	size_t len;
	u8 bytes[HOPPER_JOIN_MAX_FRAME];
};

/* Needs CAP_NET_RAW. The socket gets nothing before frames_listen(). It sets errno and says nothing. */
int frames_open(void);
void frames_listen(int socket);
/* As hopper_joiner_send. Joining repeats what is lost. */
void frames_send(int socket, const struct hopper_join_place *to, const u8 *frame, size_t len);
/* False when nothing waits. */
bool frames_receive(int socket, struct join_frame *frame);

#endif
