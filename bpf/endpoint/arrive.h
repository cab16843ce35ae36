/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What becomes of a frame from the outside: it is checked and stripped, admitted as it is, or dropped. */
#ifndef HOPPER_ENDPOINT_ARRIVE_H
#define HOPPER_ENDPOINT_ARRIVE_H

#include <linux/if_packet.h>

#include "errors.h"
#include "ports.h"
#include "secrets.h"

enum { CHECKED_MARK = 0x484f5050 };

HOPPER_INLINE int deliver(struct __sk_buff *skb, const struct hopper_config *config, u32 verdict, bool goes_on)
{
	stamp(skb, config, hopper_is_drop(verdict) ? LET_THROUGH : FROM_OUTSIDE);
	return goes_on ? GO_ON : TC_ACT_SHOT;
}

/* For a frame from outside that has no tag. */
HOPPER_OUTLINE int admit(struct work *work, struct hopper_config *config, u32 ifindex)
{
	int verdict = HOPPER_UNTAGGED;

	if (work && work->is_ours)
		verdict = try_unmanaged(work, config, HOPPER_WAY_RECEIVED, verdict);
	return verdict == HOPPER_LEGACY ? verdict : try_legacy(work, config, ifindex, verdict, true);
}

/* Reads a frame from outside, and notes whether it is for us and at which stage. Returns the verdict so far. */
TAKES_CONTEXT int read_arrival(struct __sk_buff *skb, struct work *work, const struct hopper_endpoint *endpoint,
			       struct hopper_config *config)
{
	if (!work || !endpoint || !config)
		return HOPPER_MALFORMED;
	const struct hopper_flow *flow = &work->packet.flow;
	const struct hopper_entry *owner;
	int verdict;

	read_frame(skb, work);
	verdict = hopper_parse(&work->head, &work->link, &work->packet);
	if (verdict == HOPPER_UNTAGGED)
		work->is_readable = hopper_parse_plain(&work->head, &work->link, &work->packet);
	else if (work->packet.claims_broadcast && !hopper_is_broadcast(&config->summary.broadcasts, flow))
		verdict = HOPPER_MALFORMED;
	owner = owner_of(work, config, flow->family, flow->receiver);
	work->is_ours = owner || hopper_is_to_group(&config->summary.broadcasts, flow);
	work->stage = is_opaque(work) ? stage_now(endpoint, config->strictest) : stage_of(endpoint, config, owner);
	/* A malformed frame in Ethernet mode has no family, and might be anyone's. */
	if ((work->is_ours || !flow->family) && hopper_is_always_dropped(flow, verdict))
		work->stage = HOPPER_ENFORCE;
	return verdict == HOPPER_UNTAGGED ? admit(work, config, skb->ifindex) : verdict;
}

/* For a frame that has no tag, or none that can be read. */
TAKES_CONTEXT int take_as_it_is(struct __sk_buff *skb, struct work *work, const struct hopper_endpoint *endpoint,
				const struct hopper_config *config, u32 verdict)
{
	if (!work || !endpoint || !config)
		return TC_ACT_SHOT;
	u8 not_bridged[] = HOPPER_NOT_BRIDGED;

	if (verdict == HOPPER_LEGACY && hopper_is_join(&work->head, &work->link) &&
	    bpf_skb_store_bytes(skb, 0, not_bridged, sizeof(not_bridged), 0))
		return TC_ACT_SHOT;
	if (verdict == HOPPER_MALFORMED)
		return deliver(skb, config, verdict, settle(verdict, work->stage, NULL, 0));
	if (verdict == HOPPER_UNTAGGED && work->stage != HOPPER_ENFORCE && (work->is_ours || is_opaque(work)) &&
	    guards_pieces(endpoint, config) && !keep_apart(skb, work, false))
		work->stage = HOPPER_ENFORCE;
	return deliver(skb, config, verdict, settle_plain(work, verdict, work->stage, skb->ifindex));
}

/* For a tagged packet of a data epoch that has been judged. */
TAKES_CONTEXT int take_stripped(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
				const struct hopper_config *config, u32 verdict)
{
	if (!work || !endpoint || !config)
		return TC_ACT_SHOT;
	const struct hopper_flow *flow = &work->packet.flow;
	u32 stage = verdict == HOPPER_BAD_SEAL ? HOPPER_ENFORCE : work->stage;
	bool passed = verdict == HOPPER_PASSED, duplicate = verdict == MERE_DUPLICATE;
	bool decrypted = passed && hopper_is_encrypted(flow);

	if (decrypted && !endpoint->has_decrypted)
		endpoint->has_decrypted = true;
	/* The pieces of a datagram share an epoch, so none that verifies is parted from the others when this begins. */
	if (work->packet.in_pieces && (passed ? hopper_is_sealed(work->params.suite) : guards_pieces(endpoint, config)))
		mark_piece(work);
	if ((passed || (stage != HOPPER_ENFORCE && work->is_ours)) && strip(skb, work, config, work->mtu))
		return deliver(skb, config, verdict, settle(HOPPER_NO_ROOM, HOPPER_ENFORCE, flow, skb->ifindex));
	/* A frame can hold an IP fragment. */
	if (flow->family == HOPPER_ETHERNET && (passed ? decrypted : stage != HOPPER_ENFORCE && work->is_ours) &&
	    guards_pieces(endpoint, config) && !keep_content_apart(skb, work, decrypted))
		stage = HOPPER_ENFORCE;
	if (!settle(duplicate ? HOPPER_REPLAY : verdict, stage, duplicate ? NULL : flow, skb->ifindex))
		return TC_ACT_SHOT;
	if (flow->family != HOPPER_ETHERNET || !work->is_ours || config->summary.is_delegate) {
		stamp(skb, config, decrypted ? DECRYPTED : passed ? FROM_OUTSIDE : LET_THROUGH);
		return GO_ON;
	}
	/* Only by coming in again does the frame reach the sockets of its own EtherType. */
	skb->mark = CHECKED_MARK;
	return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

/* A macvlan gets its frames after our program, and its container checks their tags itself. */
TAKES_CONTEXT int share_with_guests(struct __sk_buff *skb)
{
	u32 mark = skb->mark;

	skb->mark = CHECKED_MARK;
	bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS);
	skb->mark = mark;
	return 0;
}

HOPPER_INLINE int judge_frame(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			      struct hopper_config *config)
{
	struct hopper_port *port = port_of(endpoint, skb->ifindex);
	const struct hopper_flow *flow = &work->packet.flow;
	int verdict;

	unstamp(skb);
	work->is_ours = false;
	/* The machine's own copy of what it has sent to a group. */
	if (skb->pkt_type == PACKET_LOOPBACK)
		return GO_ON;
	if (skb->mark == CHECKED_MARK) {
		skb->mark = 0;
		return GO_ON;
	}
	if (!port)
		return TC_ACT_SHOT;
	work->mtu = port->mtu;
	verdict = read_arrival(skb, work, endpoint, config);
	/* A node that is also a forwarder leaves transit packets to XDP. */
	if (config->forwards && !work->is_ours && verdict != HOPPER_LEGACY)
		return GO_ON;
	if (verdict != HOPPER_PASSED)
		return take_as_it_is(skb, work, endpoint, config, verdict);
	/* For a container on a macvlan. It keeps its tag, with which this machine's own stack can do nothing. */
	if (!config->summary.is_delegate && !work->is_ours && skb->pkt_type == PACKET_OTHERHOST) {
		port->has_guests = true;
		return GO_ON;
	}
	if (hopper_is_control(work->packet.epoch)) {
		verdict = screen_control(work, &config->summary);
		return verdict == HOPPER_PASSED || settle(verdict, work->stage, flow, skb->ifindex) ? GO_ON :
												      TC_ACT_SHOT;
	}
	if (load_message(skb, work))
		return deliver(skb, config, verdict, settle(HOPPER_NO_ROOM, HOPPER_ENFORCE, flow, skb->ifindex));
	/* An epoch keeps the keys of a prefix from which the policy has taken addresses since. */
	verdict = config->serves_networks && !work->is_ours ? HOPPER_NO_KEY : check_packet(work, config);
	if (verdict == HOPPER_NO_KEY && (config->forwards || (port->has_guests && work->link.to_group)))
		return GO_ON;
	if (port->has_guests && work->link.to_group)
		share_with_guests(skb);
	return take_stripped(skb, work, endpoint, config, verdict);
}

HOPPER_INLINE int check_frame(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			      struct hopper_config *config)
{
	int action = judge_frame(skb, work, endpoint, config);

	if (action == GO_ON && work->is_ours && hopper_is_icmp_error(&work->packet) &&
	    restore_quotation(skb, work, config))
		return TC_ACT_SHOT;
	return action;
}

#endif
