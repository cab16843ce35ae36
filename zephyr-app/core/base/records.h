/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The small settings beside the bundle; docs/formats.md has their layout. */
#ifndef HOPPER_RECORDS_H
#define HOPPER_RECORDS_H

#include "board.h"

struct hopper_lease {
	u64 start;
	u64 end;
	u16 instance;
};

bool hopper_identity_read(struct hopper_identity *identity);
/* Null removes it. */
bool hopper_identity_write(const struct hopper_identity *identity);

/*
 * Takes sequence numbers that no earlier start has used. `identity` is null on a node that is not
 * enrolled. Where the lease cannot be stored, it is one of a new instance.
 */
void hopper_lease_take(struct hopper_lease *lease, const struct hopper_identity *identity);

#endif
