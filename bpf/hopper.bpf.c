// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The verifier for routers and bridges: a frame goes on only if this node's share of its tag is right. */
#include "cache.h"
#include "copies.h"
#include "digest.h"
#include "frame.h"
#include "let_through.h"
#include "plain.h"

HOPPER_OUTLINE int derive(struct scratch *scratch, const struct hopper_router_epoch *epoch, struct hopper_keys *keys)
{
	HOPPER_NONNULL(scratch && epoch && keys);
	const struct hopper_flow *flow = &scratch->packet.keyed;
	u8 suite = epoch->params.suite;

	hopper_derive_receiver(suite, epoch->root_keys.bytes, epoch->held, flow, &scratch->derivation, keys->bytes);
	hopper_derive_flow(suite, keys->bytes, epoch->held, flow, &scratch->derivation, keys->bytes);
	return 0;
}

HOPPER_INLINE bool is_right(struct scratch *scratch, const struct hopper_router_epoch *epoch,
			    const struct hopper_keys *keys)
{
	return macs_over(epoch->params.suite, keys, epoch->held, &scratch->covered, &scratch->macs) &&
	       hopper_tag_matches(hopper_tag_of(&scratch->head, &scratch->packet), &epoch->params, epoch->indices,
				  epoch->held, scratch->macs.bytes);
}

/* For a packet that has interrupted another. Each MAC takes the place of its key. */
HOPPER_OUTLINE int check_without_cache(struct scratch *scratch, const struct hopper_router_epoch *epoch)
{
	if (!scratch || !epoch)
		return HOPPER_NO_ROOM;
	bool passes;

	derive(scratch, epoch, &scratch->macs);
	passes = is_right(scratch, epoch, &scratch->macs);
	/* SipHash's MAC is half as long as its key. */
	HOPPER_UNROLL
	for (u32 at = 8; at < sizeof(scratch->macs); at += HOPPER_KEY_LEN)
		HOPPER_UNALIGNED(u64, scratch->macs.bytes + at) = 0;
	return passes ? HOPPER_PASSED : HOPPER_BAD_TAG;
}

HOPPER_INLINE enum hopper_verdict check_with_cache(struct scratch *scratch, struct hopper_router *router,
						   const struct hopper_router_epoch *epoch)
{
	const struct hopper_packet *packet = &scratch->packet;
	struct hints *hints = only_value(&hopper_hints);
	struct cache_place place;
	struct hopper_keys *keys;
	bool cached;

	if (!hints)
		return HOPPER_NO_ROOM;
	place = cache_place_of(router, hints, packet);
	keys = &place.slot->keys;
	cached = *place.hint == place.our_hint && cache_holds(place.slot, packet);
	if (!cached) {
		keys = cache_work_space(router);
		derive(scratch, epoch, keys);
	}
	if (!is_right(scratch, epoch, keys))
		return HOPPER_BAD_TAG;
	if (!cached) {
		*place.hint = place.our_hint;
		cache_store(place.slot, packet, keys, epoch->held);
	}
	return HOPPER_PASSED;
}

HOPPER_INLINE enum hopper_verdict check_tag(struct scratch *scratch, struct hopper_router *router,
					    const struct hopper_router_epoch *epoch)
{
	enum hopper_verdict verdict;

	if (scratch->space.is_taken && !try_to_take(cache_flag(router)))
		return check_without_cache(scratch, epoch);
	forget_values();
	verdict = check_with_cache(scratch, router, epoch);
	if (scratch->space.is_taken)
		give_back(cache_flag(router));
	return verdict;
}

/* Fills in scratch->covered. Returns 0, or an error. */
HOPPER_INLINE int cover(struct xdp_md *context, struct scratch *scratch, u32 suite)
{
	const struct hopper_packet *packet = &scratch->packet;
	const u8 *tag = hopper_tag_of(&scratch->head, packet);

	scratch->is_sealed = hopper_is_sealed(suite);
	if (!scratch->is_sealed)
		return hash_packet(context, scratch, suite);
	hopper_sealed_input(&scratch->covered.words, &packet->flow, tag - HOPPER_HEADER_LEN, tag, packet->payload_len);
	return 0;
}

HOPPER_INLINE const struct hopper_router_epoch *find_epoch(const struct hopper_router *router, u8 id)
{
	/* An index, where a branch would have the verifier walk everything after it twice. */
	const struct hopper_router_epoch *epochs = router->epochs[id / HOPPER_DATA_EPOCHS];

	HOPPER_UNROLL
	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++)
		if (epochs[i].params.macs && epochs[i].id == id)
			return &epochs[i];
	return NULL;
}

HOPPER_OUTLINE int admit(struct scratch *scratch, struct hopper_router *router, u32 ifindex)
{
	if (!scratch)
		return HOPPER_UNTAGGED;
	u32 rule;

	/* A forwarder that has been unloaded must be able to join again. */
	if (!router)
		return hopper_is_join(&scratch->head, &scratch->link) ? HOPPER_LEGACY : HOPPER_UNTAGGED;
	if (router->unmanaged_count && hopper_parse_plain(&scratch->head, &scratch->link, &scratch->packet) &&
	    hopper_find_unmanaged(hopper_router_unmanaged(router), router->unmanaged_count, &scratch->packet))
		return HOPPER_LEGACY;
	rule = hopper_rule_of(&router->summary.legacy, &scratch->head, &scratch->link);
	hopper_read_origin(&scratch->origin, &scratch->head, &scratch->link, scratch->head.bytes + 6, ifindex);
	if (!hopper_rule_holds(&router->summary.legacy, &router->legacy_senders, rule, &scratch->origin))
		return HOPPER_UNTAGGED;
	return hopper_charge(&router->allowances, &router->summary.legacy, rule, &scratch->origin,
			     bpf_ktime_get_coarse_ns());
}

/* A packet that has interrupted another's use of the samples or of the cache gives none. */
HOPPER_OUTLINE int sample(const struct scratch *scratch, struct hopper_router *router, u32 verdict, u32 ifindex)
{
	HOPPER_NONNULL(scratch);
	u32 *flag = router && scratch->space.is_taken ? cache_flag(router) : NULL;

	if (flag && !try_to_take(flag))
		return 0;
	hopper_drops_record(only_value(&hopper_drops), &scratch->packet.flow, verdict, ifindex);
	if (flag)
		give_back(flag);
	return 0;
}

/* Counts a frame that has failed, and takes a sample of it. Returns XDP's action. */
HOPPER_OUTLINE int reject(struct scratch *scratch, struct hopper_router *router, struct hopper_counters *counters,
			  u32 verdict, u32 ifindex)
{
	if (!scratch || !counters)
		return XDP_DROP;
	bool would_drop;

	if (verdict == HOPPER_UNTAGGED || verdict == HOPPER_RATE_LIMITED) {
		hopper_parse_plain(&scratch->head, &scratch->link, &scratch->packet);
		hopper_guess_flow(&scratch->packet);
	}
	would_drop = is_let_through(router, &scratch->packet.flow);
	count_one(&(would_drop ? counters->would_drop : counters->packets)[at_most(verdict, HOPPER_VERDICT_COUNT)],
		  scratch->space.is_taken);
	if (scratch->packet.flow.family)
		sample(scratch, router, verdict | (would_drop ? HOPPER_WOULD_DROP : 0), ifindex);
	return would_drop ? XDP_PASS : XDP_DROP;
}

HOPPER_INLINE enum hopper_verdict judge(struct xdp_md *context, struct scratch *scratch, struct hopper_router *router,
					u32 len)
{
	const struct hopper_router_epoch *epoch;
	enum hopper_verdict verdict = parse_frame(context, scratch, len);

	if (verdict == HOPPER_UNTAGGED)
		return admit(scratch, router, context->ingress_ifindex);
	if (verdict != HOPPER_PASSED) {
		scratch->packet.flow.family = 0; /* half a flow is not worth a sample */
		return verdict;
	}
	if (scratch->packet.claims_broadcast &&
	    !(router && hopper_is_broadcast(&router->summary.broadcasts, &scratch->packet.flow)))
		return HOPPER_MALFORMED;

	epoch = router ? find_epoch(router, scratch->packet.epoch) : NULL;
	if (!epoch)
		return HOPPER_UNKNOWN_EPOCH;
	if (!hopper_read_tag(&scratch->packet, hopper_tag_of(&scratch->head, &scratch->packet), &epoch->params,
			     &router->summary.broadcasts))
		return HOPPER_MALFORMED;
	verdict = hopper_check_fields(&scratch->packet, epoch->held);
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (hopper_is_control(scratch->packet.epoch) &&
	    hopper_check_control(&router->summary.controllers, &scratch->packet) != HOPPER_PASSED)
		return HOPPER_WRONG_PORT;
	return cover(context, scratch, epoch->params.suite) ? HOPPER_MALFORMED : check_tag(scratch, router, epoch);
}

HOPPER_INLINE int keep_from_bridge(struct xdp_md *context)
{
	u8 destination[] = HOPPER_NOT_BRIDGED;

	return bpf_xdp_store_bytes(context, 0, destination, sizeof(destination)) ? XDP_DROP : XDP_PASS;
}

HOPPER_INLINE int act(struct xdp_md *context, struct scratch *scratch, struct hopper_router *router,
		      struct hopper_counters *counters, u32 len)
{
	enum hopper_verdict verdict = judge(context, scratch, router, len);

	if (verdict == HOPPER_PASSED && router && router->summary.limits_replays &&
	    is_one_copy_too_many(scratch, counters->packets[HOPPER_PASSED]))
		verdict = HOPPER_REPLAY;
	if (verdict != HOPPER_PASSED && verdict != HOPPER_LEGACY)
		return reject(scratch, router, counters, verdict, context->ingress_ifindex);
	count_one(&counters->packets[at_most(verdict, HOPPER_VERDICT_COUNT)], scratch->space.is_taken);
	return verdict == HOPPER_LEGACY && hopper_is_join(&scratch->head, &scratch->link) ? keep_from_bridge(context) :
											    XDP_PASS;
}

HOPPER_OUTLINE int take_scratch(void)
{
	return take_space(&hopper_scratch);
}

HOPPER_INLINE int verify(struct xdp_md *context, u32 len)
{
	struct hopper_counters *counters = only_value(&hopper_counters);
	void *loaded = only_value(&hopper_router);
	struct hopper_router *router = loaded ? only_value(loaded) : NULL;
	struct scratch *scratch;
	u32 number;
	int action;

	if (!counters)
		return XDP_DROP;
	number = router && !router->is_preemptible ? 0 : take_scratch();
	scratch = bpf_map_lookup_elem(&hopper_scratch, &number);
	if (!scratch) {
		count_one(&counters->packets[HOPPER_NO_ROOM], true);
		return XDP_DROP;
	}
	forget_values();
	action = act(context, scratch, router, counters, len);
	give_back(&scratch->space.is_taken);
	return action;
}

SEC("xdp")
int hopper_xdp(struct xdp_md *context)
{
	return verify(context, context->data_end - context->data);
}

SEC("xdp.frags")
int hopper_xdp_frags(struct xdp_md *context)
{
	return verify(context, bpf_xdp_get_buff_len(context));
}

char hopper_license[] SEC("license") = "Dual MIT/GPL";
