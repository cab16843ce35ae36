// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The verifier for routers and bridges: a frame goes on only if this node's share of its tag is right. */
#define HOPPER_CBC_LINKAGE HOPPER_INLINE

#include "cache.h"
#include "crypto.h"

HOPPER_INLINE enum hopper_verdict check_tag(struct scratch *scratch, struct hopper_router *router,
					    const struct hopper_router_epoch *epoch)
{
	const struct hopper_packet *packet = &scratch->packet;
	struct hopper_cache_slot *slot = cache_slot(router, packet);
	struct hopper_keys *keys = &slot->keys;
	bool cached = cache_holds(slot, packet);
	u8 suite = epoch->params.suite;

	if (!cached) {
		keys = cache_work_space(router);
		hopper_derive_receiver(suite, epoch->root_keys.bytes, epoch->held, &packet->flow, &scratch->derivation,
				       keys->bytes);
		hopper_derive_flow(suite, keys->bytes, epoch->held, &packet->flow, &scratch->derivation, keys->bytes);
	}
	hopper_compute_macs(suite, keys->bytes, epoch->held, &scratch->digest, scratch->macs.bytes);
	if (!hopper_tag_matches(hopper_tag_of(&scratch->head, packet), epoch->params.mac_len, epoch->indices,
				epoch->held, scratch->macs.bytes))
		return HOPPER_BAD_TAG;
	if (!cached)
		cache_store(slot, packet, keys, epoch->held);
	return HOPPER_PASSED;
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

HOPPER_INLINE enum hopper_verdict judge(struct xdp_md *context, struct scratch *scratch, struct hopper_router *router)
{
	u32 len = bpf_xdp_get_buff_len(context);
	const struct hopper_router_epoch *epoch;
	enum hopper_verdict verdict;

	if (bpf_xdp_load_bytes(context, 0, scratch->head.bytes, from_one_to(len, sizeof(scratch->head))))
		return HOPPER_UNTAGGED;
	hopper_parse_link(&scratch->head, len, &scratch->link);
	verdict = hopper_parse(&scratch->head, &scratch->link, &scratch->packet);
	if (verdict == HOPPER_UNTAGGED && router)
		return hopper_admit(router->summary.rates, &router->allowances,
				    hopper_rule_of(&scratch->head, &scratch->link), scratch->head.bytes + 6,
				    bpf_ktime_get_coarse_ns());
	if (verdict != HOPPER_PASSED) {
		scratch->packet.flow.family = 0; /* half a flow is not worth a sample */
		return verdict;
	}

	epoch = router ? find_epoch(router, scratch->packet.epoch) : NULL;
	if (!epoch)
		return HOPPER_UNKNOWN_EPOCH;
	verdict = hopper_check_fields(&scratch->head, &scratch->packet, &epoch->params, epoch->held);
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (hopper_is_control(scratch->packet.epoch) &&
	    hopper_check_control(&router->summary.controllers, &scratch->packet) != HOPPER_PASSED)
		return HOPPER_WRONG_PORT;
	return hash_packet(context, scratch, epoch->params.suite) ? HOPPER_MALFORMED :
								    check_tag(scratch, router, epoch);
}

HOPPER_INLINE int verify(struct xdp_md *context)
{
	struct hopper_counters *counters = only_value(&hopper_counters);
	struct scratch *scratch = only_value(&hopper_scratch);
	void *loaded = only_value(&hopper_router);
	enum hopper_verdict verdict;

	if (!counters || !scratch)
		return XDP_DROP;
	verdict = judge(context, scratch, loaded ? only_value(loaded) : NULL);
	counters->packets[at_most(verdict, HOPPER_VERDICT_COUNT)]++;
	if (verdict == HOPPER_PASSED || verdict == HOPPER_LEGACY)
		return XDP_PASS;
	if (verdict != HOPPER_UNTAGGED && scratch->packet.flow.family)
		hopper_drops_record(only_value(&hopper_drops), &scratch->packet.flow, verdict,
				    context->ingress_ifindex);
	return XDP_DROP;
}

SEC("xdp")
int hopper_xdp(struct xdp_md *context)
{
	return verify(context);
}

SEC("xdp.frags")
int hopper_xdp_frags(struct xdp_md *context)
{
	return verify(context);
}

char hopper_license[] SEC("license") = "Dual MIT/GPL";
