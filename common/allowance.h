/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The rate limit of legacy traffic. Each sender has an allowance of its own, so that no flood starves another sender.
 * One that finds no room takes the place of the least indebted, so a flood from ever new addresses is not slowed.
 */
#ifndef HOPPER_ALLOWANCE_H
#define HOPPER_ALLOWANCE_H

#include "legacy.h"

#define HOPPER_SECOND 1000000000u

#ifndef HOPPER_ALLOWANCE_BITS
#define HOPPER_ALLOWANCE_BITS 8
#endif

enum { HOPPER_ALLOWANCE_WAYS = 4 };

struct hopper_allowance {
	u64 owner; /* the rule, the interface and the MAC address */
	u64 whole_at; /* in nanoseconds */
};

struct hopper_allowances {
	struct hopper_allowance sets[1 << HOPPER_ALLOWANCE_BITS][HOPPER_ALLOWANCE_WAYS];
};

/*
 * For a rule that holds: HOPPER_LEGACY or HOPPER_RATE_LIMITED. A sender may use a second's allowance at once. CPUs
 * share the table with no lock: a race admits one more frame, and one sender's flood only reads.
 */
HOPPER_OUTLINE int hopper_charge(struct hopper_allowances *allowances, const struct hopper_legacy *legacy, u32 rule,
				 const struct hopper_origin *origin, u64 now)
{
	u32 kind = rule & ~HOPPER_FROM_ANYONE, rate;
	struct hopper_allowance *set, *chosen;
	u64 owner, next = now;

	if (!allowances || !legacy || !origin || kind >= HOPPER_RULE_COUNT)
		return HOPPER_UNTAGGED;
	rate = legacy->rates[kind];
	if (!rate || rate == HOPPER_UNLIMITED)
		return rate ? HOPPER_LEGACY : HOPPER_UNTAGGED;
	owner = hopper_get_le(64, origin->mac) << 16 | (u16)(origin->ifindex << 5) | kind;
	chosen = set = allowances->sets[(owner ^ owner >> 32) * 0x9e3779b97f4a7c15ull >> (64 - HOPPER_ALLOWANCE_BITS)];
	HOPPER_UNROLL
	for (int way = 0; way < HOPPER_ALLOWANCE_WAYS; way++) {
		if (set[way].owner == owner) {
			chosen = &set[way];
			next = chosen->whole_at > now ? chosen->whole_at : now;
			break;
		}
		if (set[way].whole_at < chosen->whole_at)
			chosen = &set[way];
	}
	next += HOPPER_SECOND / rate;
	if (next > now + HOPPER_SECOND)
		return HOPPER_RATE_LIMITED;
	*chosen = (struct hopper_allowance){ owner, next };
	return HOPPER_LEGACY;
}

#endif
