/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The endpoint's sequence counters. A flow that has none begins at the highest count there is, and that counter is
 * never pruned. So a flow that is put back repeats no number, wherever a load was killed, and no count exceeds the
 * number of packets sent.
 */
#ifndef HOPPER_ENDPOINT_COUNTS_H
#define HOPPER_ENDPOINT_COUNTS_H

#include "protocol.h"

/*
 * Deletes the counters of flows that the bundle in force lacks; no packet may still be using an earlier bundle. Gives
 * the count at which a new flow must begin. Returns 0, or -1 with errno.
 */
int endpoint_counts_prune(u64 *first);

#endif
