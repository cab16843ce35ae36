// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Timing real packets from one socket to another. One thread sends and receives, so one CPU does all the work. */
#include <poll.h>
#include <sys/socket.h>

#include "bench.h"

enum { BATCH = 64, PATIENCE_MS = 5000 };

static u8 sink[1 << 16];

static bool receive(int receiver, u32 len)
{
	struct pollfd readable = { .fd = receiver, .events = POLLIN };
	ssize_t got = recv(receiver, sink, sizeof(sink), MSG_DONTWAIT);

	if (got < 0 && poll(&readable, 1, PATIENCE_MS) == 1)
		got = recv(receiver, sink, sizeof(sink), MSG_DONTWAIT);
	return got == len;
}

/* One packet at a time. If `each` is not null, it gets every packet's time. */
double time_one_by_one(int sender, int receiver, const u8 *bytes, u32 len, u32 repeat, float *each)
{
	double start = now(), last = start;

	for (u32 i = 0; i < repeat; i++) {
		if (send(sender, bytes, len, 0) != len || !receive(receiver, len))
			return -1;
		if (each) {
			double time = now();

			each[i] = time - last;
			last = time;
		}
	}
	return (now() - start) / repeat;
}

/* As fast as they go. The caller counts what arrived. */
double time_burst(int sender, const u8 *bytes, u32 len, u32 repeat)
{
	struct iovec frame = { (void *)bytes, len };
	struct mmsghdr batch[BATCH];
	double start;

	for (int i = 0; i < BATCH; i++)
		batch[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &frame, .msg_iovlen = 1 } };
	start = now();
	for (u32 left = repeat; left;) {
		int sent = sendmmsg(sender, batch, left < BATCH ? left : BATCH, 0);

		if (sent <= 0)
			return -1;
		left -= sent;
	}
	return (now() - start) / repeat;
}
