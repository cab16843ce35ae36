/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The small settings beside the bundle; docs/formats.md has their layout. */
#ifndef HOPPER_RECORDS_H
#define HOPPER_RECORDS_H

#include "board.h"
#include "join/noise.h"

struct hopper_lease {
	u64 start;
	u64 end;
	u16 instance;
};

bool hopper_identity_read(struct hopper_identity *identity);
/* Null removes it. */
bool hopper_identity_write(const struct hopper_identity *identity);

bool hopper_key_pair_read(struct hopper_key_pair *pair);
bool hopper_key_pair_write(const struct hopper_key_pair *pair);
bool hopper_controller_key_read(u8 *point);
bool hopper_controller_key_write(const u8 *point);

/*
 * Takes sequence numbers that no earlier start has used. `identity` is null on a node that is not
 * enrolled. Where the lease cannot be stored, it is one of a new instance.
 */
void hopper_lease_take(struct hopper_lease *lease, const struct hopper_identity *identity);

#endif
