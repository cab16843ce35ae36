// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A delegate, or a host with no module, as tc programs.
 *
 *              hopper_enter ──▶ bridge or router ──▶ hopper_divert ──▶ veth ──▶ hopper_tag
 *   devices    inside ports                          the outside port                  │     the domain
 *              hopper_guard ◀── bridge or router ◀── hopper_check                      ▼
 *
 * BPF can neither segment a packet nor finish its checksum, so the veth pair has the kernel do both. Every other
 * interface has hopper_shield, and once there are encrypted flows, every other port has hopper_conceal.
 */
/* Otherwise the compiler may keep a pointer to one of its fields, which the verifier refuses. */
struct __attribute__((preserve_static_offset)) __sk_buff;

#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include "endpoint/arrive.h"
#include "endpoint/isolate.h"
#include "endpoint/leave.h"

typedef int hook_body(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
		      struct hopper_config *config);

/* Without keys, a port that has our programs passes nothing. */
HOPPER_INLINE int with_work_at(struct __sk_buff *skb, hook_body *body, u32 number)
{
	struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);
	struct hopper_config *config = endpoint ? config_of(endpoint) : NULL;
	struct work *work;
	int action;

	if (!endpoint || !config)
		return TC_ACT_SHOT;
	work = work_at(is_preemptible ? take_work() : number);
	if (!work) {
		settle(HOPPER_NO_ROOM, HOPPER_ENFORCE, NULL, 0);
		return TC_ACT_SHOT;
	}
	if (number && !is_preemptible)
		work->space.number = number;
	action = body(skb, work, endpoint, config);
	if (is_preemptible)
		give_back(&work->space.is_taken);
	return action;
}

#define with_work(skb, body) with_work_at(skb, body, 0)

/* A broadcast that is let through for a lax device still floods, but an isolating delegate that enforces ignores it. */
HOPPER_INLINE void keep_from_own_stack(struct __sk_buff *skb, const struct work *work,
				       const struct hopper_endpoint *endpoint, const struct hopper_config *config)
{
	if (config->isolates && work->link.to_group && stage_now(endpoint, config->summary.stage) == HOPPER_ENFORCE)
		bpf_skb_change_type(skb, PACKET_OTHERHOST);
}

HOPPER_INLINE int enter(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			struct hopper_config *config)
{
	const struct hopper_port *port = port_of(endpoint, skb->ifindex);
	int verdict = HOPPER_NO_FLOW, claim, stage;

	if (!port)
		return TC_ACT_SHOT;
	read_frame(skb, work);
	read_origin(work, skb->ifindex);
	claim = judge_claim(work, config, port);
	work->ifindex = skb->ifindex;
	if (claim == CLAIM_PROVEN) {
		/* A gateway with addresses of its own may masquerade. */
		bool looks = config->isolates || (config->serves_networks && config->summary.address_count);
		u32 origin = looks ? judge_proven(work, endpoint, config, port) : FROM_DEVICE;

		stamp(skb, config, origin);
		if (origin == FROM_INSIDE)
			keep_from_own_stack(skb, work, endpoint, config);
		return origin ? GO_ON : TC_ACT_SHOT;
	}
	stamp(skb, config, FROM_INSIDE);
	if (claim == CLAIM_NONE)
		verdict = try_legacy(work, config, skb->ifindex, HOPPER_NO_FLOW, false);
	if (verdict != HOPPER_LEGACY)
		keep_from_own_stack(skb, work, endpoint, config);
	stage = claim == CLAIM_NONE ? config->laxest : claim;
	/* A device that enforces must not borrow a lax neighbour's stage with its address. */
	if (config->isolates && port->stage < stage)
		stage = port->stage;
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	return settle_inside(work, endpoint, config, verdict, stage) ? GO_ON : TC_ACT_SHOT;
}

SEC("tc")
int hopper_enter(struct __sk_buff *skb)
{
	return with_work(skb, enter);
}

SEC("tc")
int hopper_divert(struct __sk_buff *skb)
{
	const struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);
	u32 origin = stamp_of(skb) ?: skb->ingress_ifindex ? FORWARDED : FROM_HERE;
	int place;

	if (!endpoint)
		return TC_ACT_SHOT;
	if (skb->ingress_ifindex == endpoint->veth_out)
		return GO_ON;
	place = place_of(endpoint, skb->ifindex);
	if (place < 0)
		return TC_ACT_SHOT;
	unstamp(skb);
	skb->tc_index = origin | place;
	return bpf_redirect(endpoint->veth_in, 0);
}

/* On the veth pair. No other program gets a turn here, since its verdict would overwrite the stamp. */
SEC("tc")
int hopper_carry(struct __sk_buff *skb)
{
	skb->tc_classid = skb->tc_index;
	return TC_ACT_OK;
}

SEC("tc")
int hopper_tag(struct __sk_buff *skb)
{
	return with_work(skb, tag_frame);
}

SEC("tc")
int hopper_check(struct __sk_buff *skb)
{
	return with_work(skb, check_frame);
}

HOPPER_INLINE int isolate(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			  struct hopper_config *config)
{
	work->from = stamp_of(skb);
	work->ifindex = skb->ifindex;
	unstamp(skb);
	read_frame(skb, work);
	return may_leave_by(work, endpoint, config, port_of(endpoint, skb->ifindex)) ? GO_ON : TC_ACT_SHOT;
}

/* So that no third port leads to the devices. */
SEC("tc")
int hopper_guard(struct __sk_buff *skb)
{
	struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);
	const struct hopper_config *config = endpoint ? config_of(endpoint) : NULL;
	const struct hopper_port *port;
	u32 origin = stamp_of(skb), stage;
	bool is_known = origin != LET_THROUGH && (origin || !skb->ingress_ifindex);

	if (!endpoint || !config)
		return TC_ACT_SHOT;
	if (is_known && config->isolates)
		return with_work_at(skb, isolate, 1);
	unstamp(skb);
	if (is_known)
		return GO_ON;
	/* What is let through for a lax device, such as a broadcast, must not reach a neighbour that enforces. */
	port = port_of(endpoint, skb->ifindex);
	stage = stage_now(endpoint, port ? port->stage : HOPPER_ENFORCE);
	if (origin)
		return stage == HOPPER_ENFORCE ? TC_ACT_SHOT : GO_ON;
	return settle(HOPPER_UNTAGGED, stage, NULL, 0) ? GO_ON : TC_ACT_SHOT;
}

HOPPER_INLINE int shield(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			 struct hopper_config *config)
{
	const struct hopper_entry *owner;
	const struct hopper_flow *flow;

	read_frame(skb, work);
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	flow = &work->packet.flow;
	if (is_opaque(work))
		return settle(HOPPER_UNTAGGED,
			      guards_pieces(endpoint, config) ? HOPPER_ENFORCE : stage_now(endpoint, config->strictest),
			      NULL, 0) ?
			       GO_ON :
			       TC_ACT_SHOT;
	/* A tagged one may be on its way up to a port, and is good for nothing elsewhere. */
	if (flow->family == HOPPER_ETHERNET || flow->protocol == HOPPER_IP_PROTOCOL)
		return GO_ON;
	owner = owner_of(work, config, flow->family, flow->receiver);
	if (owner && try_legacy(work, config, 0, HOPPER_UNTAGGED, false) == HOPPER_LEGACY)
		return GO_ON;
	if ((owner || hopper_is_to_group(&config->summary.broadcasts, flow)) && guards_pieces(endpoint, config) &&
	    !keep_apart(skb, work, false))
		return settle_plain(work, HOPPER_UNTAGGED, HOPPER_ENFORCE, skb->ifindex) ? GO_ON : TC_ACT_SHOT;
	if (!owner || !owner->is_own)
		owner = owner_of(work, config, flow->family, flow->sender);
	if (!owner || !owner->is_own || stage_of(endpoint, config, owner) != HOPPER_ENFORCE)
		return GO_ON;
	settle_plain(work, HOPPER_UNTAGGED, HOPPER_ENFORCE, skb->ifindex);
	return TC_ACT_SHOT;
}

/* Linux takes a packet for any of its addresses on any interface, and we would tag one that it forwards from ours. */
SEC("tc")
int hopper_shield(struct __sk_buff *skb)
{
	struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);
	const struct hopper_config *config = endpoint ? config_of(endpoint) : NULL;

	if (!config || stamp_of(skb) || skb->pkt_type == PACKET_LOOPBACK)
		return GO_ON;
	/* So that a mark which a firewall restores to it counts for nothing. */
	skb->tc_index = FORWARDED;
	return config->summary.address_count ? with_work(skb, shield) : GO_ON;
}

/*
 * A route may lead a secret past the ports that encrypt. This can run within hopper_tag, and so keeps off the work
 * space and goes by the two addresses alone.
 */
SEC("tc")
int hopper_conceal(struct __sk_buff *skb)
{
	struct hopper_endpoint *endpoint = only_value(&hopper_endpoint);
	const struct hopper_config *config = endpoint ? config_of(endpoint) : NULL;
	u16 type = HOPPER_BIG(16, skb->protocol);
	u8 ip[40] __attribute__((aligned(8))) = {}, family = type == HOPPER_TYPE_IPV4 ? HOPPER_IPV4 : HOPPER_IPV6;
	struct hopper_flow flow = {};

	/* A port's own traffic comes by here too, if the port is a bridge or a bond. */
	if (!endpoint || !config || !config->encrypted_flows || skb->ingress_ifindex == endpoint->veth_out ||
	    (type != HOPPER_TYPE_IPV4 && type != HOPPER_TYPE_IPV6) ||
	    bpf_skb_load_bytes_relative(skb, 0, ip, hopper_ip_header_len(family), BPF_HDR_START_NET) ||
	    (family == HOPPER_IPV4 ? ip[9] : ip[6]) == HOPPER_IP_PROTOCOL)
		return GO_ON;
	if (family == HOPPER_IPV4)
		hopper_read_addresses(&flow, HOPPER_IPV4, ip);
	else
		hopper_read_addresses(&flow, HOPPER_IPV6, ip);
	if (!has_secrets(config, &flow))
		return GO_ON;
	settle(HOPPER_NO_FLOW, HOPPER_ENFORCE, NULL, 0);
	return TC_ACT_SHOT;
}

char hopper_license[] SEC("license") = "Dual MIT/GPL";
