/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What each hook does with a frame: read it, try what admits it untagged, and count it. */
#ifndef HOPPER_ENDPOINT_JUDGE_H
#define HOPPER_ENDPOINT_JUDGE_H

#include "metering.h"
#include "networks.h"
#include "requests.h"

HOPPER_OUTLINE int read_link(struct work *work, u32 len, u32 had_vlan)
{
	HOPPER_NONNULL(work);
	hopper_parse_link(&work->head, len, &work->link);
	/* The kernel has taken the outer VLAN tag off, and it counts. */
	if (had_vlan && work->link.at > 14 + 4)
		work->link.type = HOPPER_TYPE_VLAN;
	return 0;
}

/* A frame too short for its link header is left with a type that nothing admits. */
HOPPER_INLINE void read_frame(struct __sk_buff *skb, struct work *work)
{
	long failed = bpf_skb_load_bytes(skb, 0, work->head.bytes, from_one_to(skb->len, sizeof(work->head)));

	work->segment_len = skb->gso_size;
	read_link(work, failed ? 0 : skb->len, skb->vlan_present);
}

HOPPER_OUTLINE int read_origin(struct work *work, u32 ifindex)
{
	HOPPER_NONNULL(work);
	hopper_read_origin(&work->origin, &work->head, &work->link, work->head.bytes + 6, ifindex);
	return 0;
}

/*
 * HOPPER_LEGACY, HOPPER_RATE_LIMITED, or `otherwise`. What the machine itself sends has no `ifindex`, and no limit.
 * Joining is only between the machine itself and the outside.
 */
HOPPER_OUTLINE int try_legacy(struct work *work, struct hopper_config *config, u32 ifindex, u32 otherwise, u32 may_join)
{
	if (!work || !config)
		return otherwise;
	const struct hopper_legacy *legacy = &config->summary.legacy;
	u32 rule = hopper_rule_of(legacy, &work->head, &work->link);

	read_origin(work, ifindex);
	if ((rule == HOPPER_RULE_JOIN && !may_join) ||
	    !hopper_rule_holds(legacy, &config->legacy_senders, rule, &work->origin))
		return otherwise;
	return ifindex ? hopper_charge(&config->allowances, legacy, rule, &work->origin, bpf_ktime_get_coarse_ns()) :
			 HOPPER_LEGACY;
}

/* For a packet that hopper_parse_plain() could read. If so, its flow has been named. */
HOPPER_OUTLINE int is_unmanaged(struct work *work, const struct hopper_config *config)
{
	if (!work || !config || !config->unmanaged_count)
		return false;
	u32 place = config->generation % 2;

	return hopper_find_unmanaged(bpf_map_lookup_elem(&hopper_untagged, &place), config->unmanaged_count,
				     &work->packet);
}

/* HOPPER_LEGACY, HOPPER_UNSOLICITED, or `otherwise`. The other end keeps no reply state, so we do in both ways. */
HOPPER_OUTLINE int try_unmanaged(struct work *work, const struct hopper_config *config, u32 way, u32 otherwise)
{
	if (!work || !config || !work->is_readable || !is_unmanaged(work, config))
		return otherwise;
	if (hopper_is_request(&work->packet) && hopper_shows_ports(&work->packet))
		note_request(&work->packet, &config->summary.broadcasts, true);
	if (hopper_needs_request(&work->packet) && !was_requested(&work->packet))
		return HOPPER_UNSOLICITED;
	/* A later fragment does not show which of its pair's flows it is of. */
	if (!work->packet.fragment_offset)
		meter_plain(work, way);
	return HOPPER_LEGACY;
}

HOPPER_INLINE const struct hopper_entry *owner_of(struct work *work, const struct hopper_config *config, u8 family,
						  const u8 *address)
{
	return family ? find_address(work, config, HOPPER_ENTRY_OWNER, 0, family, address) : NULL;
}

/* IP goes in Ethernet mode only where the policy has said that its contents go unchecked. */
HOPPER_OUTLINE int read_as_ethernet(struct work *work)
{
	return work && hopper_read_plain_ethernet(&work->packet, &work->head, &work->link);
}

/* The kernel would take off any number of VLAN tags and find IP behind them, where we see none. */
HOPPER_INLINE bool is_opaque(const struct work *work)
{
	return work->link.type == HOPPER_TYPE_VLAN || work->link.type == HOPPER_TYPE_QINQ;
}

HOPPER_INLINE u8 stage_now(const struct hopper_endpoint *endpoint, u8 stage)
{
	return hopper_stage_now(stage, endpoint->bypass_until && endpoint->bypass_until > bpf_ktime_get_boot_ns());
}

HOPPER_INLINE u8 stage_of(const struct hopper_endpoint *endpoint, const struct hopper_config *config,
			  const struct hopper_entry *owner)
{
	return stage_now(endpoint, owner ? owner->stage : config->laxest);
}

/* A packet that has interrupted another's sample gives none. */
HOPPER_INLINE void sample(const struct hopper_flow *flow, u32 verdict, u32 ifindex)
{
	struct work *first = is_preemptible ? work_at(0) : NULL;

	if (first && !try_to_take(&first->is_sampling))
		return;
	hopper_drops_record(only_value(&hopper_samples), flow, verdict, ifindex);
	if (first)
		give_back(&first->is_sampling);
}

/* For one that is no drop. */
HOPPER_INLINE void count_verdict(enum hopper_verdict verdict)
{
	struct hopper_counters *counters = only_value(&hopper_tally);

	if (counters)
		count_one(&counters->packets[verdict], is_preemptible);
}

/* Returns whether the frame goes on. `flow` is null where no sample is wanted. */
HOPPER_OUTLINE int settle(u32 verdict, u32 stage, const struct hopper_flow *flow, u32 ifindex)
{
	struct hopper_counters *counters = only_value(&hopper_tally);
	bool fails = hopper_is_drop(verdict), would_drop = fails && stage != HOPPER_ENFORCE;

	if (counters)
		count_one(&(would_drop ? counters->would_drop :
					 counters->packets)[at_most(verdict, HOPPER_VERDICT_COUNT)],
			  is_preemptible);
	if (fails && flow && flow->family)
		sample(flow, verdict | (would_drop ? HOPPER_WOULD_DROP : 0), ifindex);
	return !fails || would_drop;
}

/* The same for an untagged frame that hopper_parse_plain() has read. */
HOPPER_OUTLINE int settle_plain(struct work *work, u32 verdict, u32 stage, u32 ifindex)
{
	if (!work)
		return false;
	if (verdict != HOPPER_UNSOLICITED)
		hopper_guess_flow(&work->packet);
	return settle(verdict, stage, &work->packet.flow, ifindex);
}

#endif
