/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Whether a forwarder lets a frame go on that it would drop at `enforce`. */
#ifndef HOPPER_LET_THROUGH_H
#define HOPPER_LET_THROUGH_H

#include "maps.h"

HOPPER_OUTLINE int sorts_after(const struct hopper_router *router, u32 place, const struct hopper_exempt *wanted)
{
	return router && wanted ?
		       hopper_exempt_compare(wanted, &router->exempt[at_most(place, HOPPER_MAX_EXEMPT - 1)]) :
		       -1;
}

HOPPER_OUTLINE int is_exempt(const struct hopper_router *router, const struct hopper_exempt *wanted)
{
	u32 count = router ? router->summary.exempt_count : 0, place = 0;

	/* Arithmetic and not branches, of which the verifier would walk every combination. */
	HOPPER_UNROLL
	for (u32 step = HOPPER_MAX_EXEMPT / 2; step; step /= 2) {
		u32 before = (u32)sorts_after(router, place + step, wanted) | (count - 1 - place - step);

		barrier_var(before);
		place += step * (1 - (before >> 31));
	}
	return count && !sorts_after(router, place, wanted);
}

HOPPER_INLINE bool is_let_through(const struct hopper_router *router, const struct hopper_flow *flow)
{
	const u64 *bypass_until = only_value(&hopper_bypass);
	struct hopper_exempt address;

	if (bypass_until && *bypass_until && *bypass_until > bpf_ktime_get_boot_ns())
		return true;
	if (!router || router->summary.transit_stage != HOPPER_ENFORCE)
		return router;
	if (!router->summary.exempt_count)
		return false;
	address = hopper_exempt_of(flow->family, flow->sender);
	if (is_exempt(router, &address))
		return true;
	address = hopper_exempt_of(flow->family, flow->receiver);
	return is_exempt(router, &address);
}

#endif
