/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The timed loops, as a library that probes.py calls. Times are nanoseconds for each packet, or negative on failure. */
#ifndef HOPPER_BENCH_H
#define HOPPER_BENCH_H

/* Frames of one pool differ only this far: up to the end of a sealed tag over IPv6. */
#define POOL_ENTRY_LEN 112

#ifndef __bpf__
#include <time.h>

#include "message.h"

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

/* A tagged frame, and a forwarder that holds the first `held` root keys. */
struct workload {
	const u8 *frame;
	const u8 *roots;
	u32 len;
	u32 held;
	struct hopper_params params;
};

void parse_workload(const struct workload *work, struct hopper_head *head, struct hopper_packet *packet);
void derive_keys(const struct workload *work, const struct hopper_flow *flow, u32 count, struct hopper_keys *keys);
void digest_frame(u8 suite, const u8 *frame, const struct hopper_packet *packet, struct hopper_input *digest);
#endif

#endif
