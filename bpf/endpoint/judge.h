/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What each hook does with a frame: read it, try the legacy rules, and count it. */
#ifndef HOPPER_ENDPOINT_JUDGE_H
#define HOPPER_ENDPOINT_JUDGE_H

#include "maps.h"

/* A frame too short for its link header is left with a type that nothing admits. */
HOPPER_OUTLINE int read_frame(struct __sk_buff *skb, struct work *work)
{
	HOPPER_NONNULL(work);
	u32 len = skb->len;

	if (bpf_skb_load_bytes(skb, 0, work->head.bytes, from_one_to(len, sizeof(work->head))))
		len = 0;
	hopper_parse_link(&work->head, len, &work->link);
	/* The kernel has taken the outer VLAN tag off, and it counts. */
	if (skb->vlan_present && work->link.at > 14 + 4)
		work->link.type = HOPPER_TYPE_VLAN;
	return 0;
}

HOPPER_OUTLINE int read_origin(struct work *work, u32 ifindex)
{
	HOPPER_NONNULL(work);
	hopper_read_origin(&work->origin, &work->head, &work->link, work->head.bytes + 6, ifindex);
	return 0;
}

/* HOPPER_LEGACY, HOPPER_RATE_LIMITED, or `otherwise`. What the machine itself sends has no `ifindex`, and no limit. */
HOPPER_OUTLINE int try_legacy(struct work *work, struct hopper_config *config, u32 ifindex, u32 otherwise)
{
	if (!work || !config)
		return otherwise;
	const struct hopper_legacy *legacy = &config->summary.legacy;
	u32 rule = hopper_rule_of(legacy, &work->head, &work->link);

	read_origin(work, ifindex);
	if (!hopper_rule_holds(legacy, &config->legacy_senders, rule, &work->origin))
		return otherwise;
	return ifindex ? hopper_charge(&config->allowances, legacy, rule, &work->origin, bpf_ktime_get_coarse_ns()) :
			 HOPPER_LEGACY;
}

HOPPER_INLINE u8 stage_of(const struct hopper_endpoint *endpoint, const struct hopper_config *config,
			  const struct hopper_entry *owner)
{
	bool bypassed = endpoint->bypass_until && endpoint->bypass_until > bpf_ktime_get_boot_ns();

	return hopper_stage_now(owner ? owner->stage : config->laxest, bypassed);
}

/* Returns whether the frame goes on. `flow` is null where no sample is wanted. */
HOPPER_OUTLINE int settle(u32 verdict, u32 stage, const struct hopper_flow *flow, u32 ifindex)
{
	struct hopper_counters *counters = only_value(&hopper_tally);
	bool fails = hopper_is_drop(verdict), spared = fails && stage != HOPPER_ENFORCE;

	if (counters)
		(spared ? counters->spared : counters->packets)[at_most(verdict, HOPPER_VERDICT_COUNT)]++;
	if (fails && flow && flow->family)
		hopper_drops_record(only_value(&hopper_samples), flow, verdict | (spared ? HOPPER_SPARED : 0), ifindex);
	return !fails || spared;
}

/* The same for an untagged frame that hopper_parse_plain() has read. */
HOPPER_OUTLINE int settle_plain(struct work *work, u32 verdict, u32 stage, u32 ifindex)
{
	if (!work)
		return false;
	hopper_guess_flow(&work->packet);
	return settle(verdict, stage, &work->packet.flow, ifindex);
}

#endif
