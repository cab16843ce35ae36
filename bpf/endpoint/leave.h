/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What becomes of a frame on its way to the outside: it is tagged, leaves as it is, or is dropped. */
#ifndef HOPPER_ENDPOINT_LEAVE_H
#define HOPPER_ENDPOINT_LEAVE_H

#include <linux/pkt_cls.h>

#include "secrets.h"
#include "send.h"
#include "stamps.h"

/* hopperd and the controller tag their own packets, and so does a container that has keys of its own. */
HOPPER_OUTLINE int has_its_tag(struct work *work, const struct hopper_config *config)
{
	if (!work || !config || hopper_parse(&work->head, &work->link, &work->packet) != HOPPER_PASSED)
		return false;
	return hopper_is_control(work->packet.epoch) ||
	       (!config->summary.is_delegate &&
		!owner_of(work, config, work->packet.flow.family, work->packet.flow.sender));
}

/* Counts what could not be tagged, and lets it leave as it is if the stage says so. */
HOPPER_OUTLINE int refuse(struct work *work, const struct hopper_config *config, u32 verdict, u32 stage)
{
	if (!work)
		return TC_ACT_SHOT;
	/* After `no_room` the frame may be half rewritten. */
	if (verdict == HOPPER_NO_ROOM || hopper_is_encrypted(&work->packet.flow) ||
	    (stage != HOPPER_ENFORCE && is_secret(work, config)))
		stage = HOPPER_ENFORCE;
	return settle_plain(work, verdict, stage, work->ifindex) ? bpf_redirect(work->ifindex, 0) : TC_ACT_SHOT;
}

/* A device's IP goes in Ethernet mode if that encrypts it. Returns whether it has ports to look a flow up by. */
HOPPER_OUTLINE int read_for_first_try(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return false;
	work->has_choice = work->from == FROM_DEVICE && work->packet.flow.family != HOPPER_ETHERNET;
	if (work->has_choice && config->encrypted_flows && config->has_macs) {
		if (is_secret_frame(work, config)) {
			work->has_choice = false;
			return true;
		}
		hopper_parse_plain(&work->head, &work->link, &work->packet);
	}
	return work->is_readable && recall_ports(&work->packet, config);
}

/* It also goes so if nothing else permits it. */
HOPPER_OUTLINE int read_for_second_try(struct work *work, const struct hopper_config *config)
{
	if (!work || !work->has_choice || is_secret(work, config))
		return false;
	if (read_as_ethernet(work))
		return true;
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	return false;
}

/* Returns as send_on_flow() does. */
HOPPER_INLINE int send_either_way(struct __sk_buff *skb, struct work *work, const struct hopper_config *config)
{
	int verdict = HOPPER_NO_FLOW;

	if (read_for_first_try(work, config))
		verdict = send_on_flow(skb, work, config, false);
	if (verdict != HOPPER_NO_FLOW || !read_for_second_try(work, config))
		return verdict;
	verdict = send_on_flow(skb, work, config, true);
	if (verdict == HOPPER_NO_FLOW)
		hopper_parse_plain(&work->head, &work->link, &work->packet);
	return verdict;
}

/* For a frame that no keys permit. Returns tc's action. */
HOPPER_OUTLINE int send_without_flow(struct work *work, struct hopper_config *config)
{
	if (!work || !config)
		return TC_ACT_SHOT;
	int verdict = work->from == NO_OWN_FLOW ? HOPPER_NO_FLOW :
						  try_unmanaged(work, config, HOPPER_WAY_SENT, HOPPER_NO_FLOW);
	/* An isolating delegate has done that at the inside port. */
	bool is_charged = (work->from == FROM_DEVICE || work->from == NO_OWN_FLOW) && !config->isolates;

	/* IGMP and MLD cannot be read, and are no secret even where their group has some. */
	if (verdict != HOPPER_LEGACY && !(work->is_readable && is_secret(work, config)))
		verdict = try_legacy(work, config, is_charged ? work->ifindex : 0, verdict, work->from == FROM_HERE);
	if (verdict == HOPPER_LEGACY)
		return bpf_redirect(work->ifindex, 0);
	if (verdict == HOPPER_NO_FLOW && work->stage != HOPPER_ENFORCE)
		note_flowless(work, config);
	return refuse(work, config, verdict, work->stage);
}

enum { TO_BE_TAGGED = -2 };

/* Notes its stage. Returns tc's action, or TO_BE_TAGGED. */
HOPPER_OUTLINE int sort_leaving(struct work *work, const struct hopper_endpoint *endpoint,
				const struct hopper_config *config)
{
	if (!work || !endpoint || !config)
		return TC_ACT_SHOT;
	const struct hopper_flow *flow = &work->packet.flow;
	u32 origin = work->from;
	bool forwarded = origin == FORWARDED || origin == FROM_OUTSIDE || origin == LET_THROUGH || origin == DECRYPTED;
	const struct hopper_entry *owner;

	if (origin == FROM_INSIDE)
		return is_secret(work, config) ? refuse(work, config, HOPPER_NO_FLOW, HOPPER_ENFORCE) :
						 bpf_redirect(work->ifindex, 0);
	owner = forwarded || origin == NO_OWN_FLOW || config->laxest != HOPPER_ENFORCE ?
			owner_of(work, config, flow->family, flow->sender) :
			NULL;
	work->stage = stage_of(endpoint, config, owner);
	if (origin == NO_OWN_FLOW && !(owner && owner->is_own))
		work->from = FROM_DEVICE;
	/* The route to a device can lead back outside, as when the inside link is down. */
	if (origin == FORWARDED && !owner && endpoint->has_decrypted &&
	    owner_of(work, config, flow->family, flow->receiver))
		origin = DECRYPTED;
	if (forwarded && !owner)
		return origin == DECRYPTED ? refuse(work, config, HOPPER_NO_FLOW, HOPPER_ENFORCE) :
					     bpf_redirect(work->ifindex, 0);
	/* It is not ours to tag, unless NAT has given it our address. IPv4 refuses one that came in with that. */
	if (owner && forwarded && (!owner->is_own || flow->family != HOPPER_IPV4))
		return refuse(work, config, HOPPER_NO_FLOW, work->stage);
	return TO_BE_TAGGED;
}

HOPPER_INLINE int tag_frame(struct __sk_buff *skb, struct work *work, struct hopper_endpoint *endpoint,
			    struct hopper_config *config)
{
	const struct hopper_port *port = &endpoint->ports[at_most(skb->tc_index & PLACE_MASK, PLACE_MASK)];
	int action, verdict;

	work->from = skb->tc_index & ~PLACE_MASK;
	if (work->from < FORWARDED || work->from > NO_OWN_FLOW || skb->gso_size)
		return TC_ACT_SHOT;
	skb->tc_index = 0;
	work->ifindex = port->ifindex;
	work->mtu = port->mtu;
	read_frame(skb, work);
	if (work->from == FROM_HERE && has_its_tag(work, config))
		return bpf_redirect(work->ifindex, 0);
	work->is_readable = hopper_parse_plain(&work->head, &work->link, &work->packet);
	config = config_for(&work->packet, endpoint, config);
	if (endpoint->has_decrypted && !hopper_has_ports(work->packet.flow.protocol) &&
	    !hide_quotation(skb, work, config))
		return refuse(work, config, HOPPER_NO_ROOM, HOPPER_ENFORCE);
	action = sort_leaving(work, endpoint, config);
	if (action != TO_BE_TAGGED)
		return action;
	verdict = send_either_way(skb, work, config);
	if (verdict == HOPPER_NO_FLOW)
		return send_without_flow(work, config);
	if (verdict == HOPPER_SENT)
		count_sent();
	if (verdict == HOPPER_SENT || verdict == HOPPER_PASSED)
		return bpf_redirect(work->ifindex, 0);
	return refuse(work, config, verdict, work->stage);
}

#endif
