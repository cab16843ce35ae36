/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The policy between a delegate's inside ports, and between them and the delegate itself. A frame needs a flow to come
 * in by such a port, and leaves only by the port of its receiver. Nothing is tagged: the flows' entries are enough.
 */
#ifndef HOPPER_ENDPOINT_ISOLATE_H
#define HOPPER_ENDPOINT_ISOLATE_H

#include "claims.h"
#include "stamps.h"

/* Reads the frame, and returns whether a flow permits it as it is. */
HOPPER_OUTLINE int is_permitted(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return false;
	work->is_readable = hopper_parse_plain(&work->head, &work->link, &work->packet);
	if (!work->is_readable)
		return false;
	/* A call costs a percent of a frame's time here, even one that returns at once. */
	if ((!work->packet.in_pieces || recall_ports(&work->packet, config)) && has_flow(work, config))
		return true;
	return is_unmanaged(work, config);
}

/* The same for IP in Ethernet mode. It leaves the frame read in that mode only if so. */
HOPPER_OUTLINE int is_permitted_frame(struct work *work, const struct hopper_config *config)
{
	if (!work || !config || !config->has_macs || work->packet.flow.family == HOPPER_ETHERNET)
		return false;
	if (read_as_ethernet(work) && has_flow(work, config))
		return true;
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	return false;
}

/* For a permitted packet that stays inside. A request may also have come round through a partner delegate. */
HOPPER_OUTLINE int follow_requests(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return HOPPER_UNSOLICITED;
	struct hopper_packet *packet = &work->packet;

	if (hopper_is_request(packet))
		note_request(packet, &config->summary.broadcasts, hopper_has_network(&packet->keyed));
	return hopper_needs_request(packet) && !was_requested(packet) && !answers_forwarded(packet) ?
		       HOPPER_UNSOLICITED :
		       HOPPER_PASSED;
}

/* Counts a frame from an inside port at the stricter stage of its two ends. Returns whether it goes on. */
HOPPER_OUTLINE int settle_inside(struct work *work, const struct hopper_endpoint *endpoint,
				 const struct hopper_config *config, u32 verdict, u32 stage)
{
	if (!work || !endpoint || !config)
		return false;
	const struct hopper_flow *flow = &work->packet.flow;
	const struct hopper_entry *receiver =
		config->isolates ? owner_of(work, config, flow->family, flow->receiver) : NULL;

	if (receiver && receiver->stage < stage)
		stage = receiver->stage;
	return settle_plain(work, verdict, stage_now(endpoint, stage), work->ifindex);
}

/*
 * Whether the address that owner_of() has just looked up may be one that NAT gives out on this port. A gateway's own
 * address there can lie in the port's network, as any public one does in `internet`.
 */
HOPPER_INLINE bool may_be_ours(const struct work *work, const struct hopper_entry *owner,
			       const struct hopper_port *port)
{
	return !owner || owner->is_own || (work->key.flow.receiver_free && may_be_on(owner, port));
}

/* For a frame from one of a device's own addresses. Returns its stamp, or 0 to drop it. */
HOPPER_OUTLINE int judge_proven(struct work *work, const struct hopper_endpoint *endpoint, struct hopper_config *config,
				const struct hopper_port *port)
{
	if (!work || !config || !port)
		return 0;
	const struct hopper_flow *flow = &work->packet.flow;
	bool permitted = is_permitted(work, config);
	const struct hopper_entry *owner;
	int verdict;
	/* Only the receiver checks a reply, and after NAT it would see a request of ours. */
	u32 outward = permitted && !(flow->flags & HOPPER_REPLY) ? FROM_DEVICE : NO_OWN_FLOW;

	if (permitted)
		meter_plain(work, HOPPER_WAY_INSIDE);
	if (!config->isolates)
		return outward;
	if (!permitted && is_permitted_frame(work, config)) {
		meter_plain(work, HOPPER_WAY_INSIDE);
		return NO_OWN_FLOW;
	}
	owner = owner_of(work, config, flow->family, flow->receiver);
	if (permitted) {
		/* The rest is judged when it is tagged. */
		if (!owner && !hopper_is_to_group(&config->summary.broadcasts, flow))
			return outward;
		verdict = follow_requests(work, config);
		if (verdict == HOPPER_PASSED) {
			if (owner)
				count_verdict(HOPPER_PASSED);
			return FROM_DEVICE;
		}
	} else if (may_be_ours(work, owner, port) && work->is_readable && answers_forwarded(&work->packet)) {
		return NO_OWN_FLOW;
	} else {
		verdict = try_legacy(work, config, work->ifindex, HOPPER_NO_FLOW, false);
	}
	owner = owner_of(work, config, flow->family, flow->sender);
	if (!settle_inside(work, endpoint, config, verdict, owner ? owner->stage : port->stage))
		return 0;
	if (verdict == HOPPER_NO_FLOW)
		note_flowless(work, config);
	return verdict == HOPPER_LEGACY ? NO_OWN_FLOW : FROM_INSIDE;
}

HOPPER_OUTLINE int has_member(struct work *work, const struct hopper_config *config, const struct hopper_port *port)
{
	if (!work || !config)
		return false;
	work->key.flow = (struct hopper_flow){ .family = work->packet.flow.family };
	hopper_copy16(work->key.flow.receiver, work->packet.flow.receiver);
	if (port)
		hopper_copy16(work->key.flow.sender, (const u8 *)port->name.text);
	return !!find_entry(work, config, HOPPER_ENTRY_MEMBER, 0);
}

/* Whether the packet's receiver, or a member of its group, may be on this port. */
HOPPER_OUTLINE int leads_to_receiver(struct work *work, const struct hopper_config *config,
				     const struct hopper_port *port)
{
	if (!work || !config || !port)
		return false;
	const struct hopper_flow *flow = &work->packet.flow;

	if (hopper_is_to_group(&config->summary.broadcasts, flow))
		return has_member(work, config, port) || has_member(work, config, NULL);
	HOPPER_KEEP_LOOP
	for (u32 place = 0; place < 2 && place <= config->has_shared; place++) {
		const struct hopper_entry *owner =
			find_address(work, config, HOPPER_ENTRY_OWNER, place, flow->family, flow->receiver);

		if (owner && !owner->is_own && may_be_on(owner, port))
			return true;
	}
	return false;
}

/* Whether a frame that has come in by a port, with the stamp work->from, is for this one. */
HOPPER_OUTLINE int is_for_port(struct work *work, const struct hopper_config *config, const struct hopper_port *port)
{
	if (!work || !config || work->from == FROM_INSIDE)
		return false;
	bool is_readable = hopper_parse_plain(&work->head, &work->link, &work->packet);

	if (work->from == NO_OWN_FLOW && is_permitted_frame(work, config))
		return leads_to_receiver(work, config, port);
	if (leads_to_receiver(work, config, port)) {
		if (is_readable)
			note_forwarded(&work->packet);
		return true;
	}
	/* IP that has come from outside in Ethernet mode. */
	return (work->from == FROM_OUTSIDE || work->from == DECRYPTED) && config->has_macs && read_as_ethernet(work) &&
	       leads_to_receiver(work, config, port);
}

/* Whether a frame may leave by this inside port. work->from is 0 for one of the delegate's own. */
HOPPER_OUTLINE int may_leave_by(struct work *work, const struct hopper_endpoint *endpoint, struct hopper_config *config,
				const struct hopper_port *port)
{
	if (!work || !endpoint || !config || !port)
		return false;
	int verdict = HOPPER_NO_FLOW;

	if (work->from) {
		if (is_for_port(work, config, port))
			return true;
	} else if (is_permitted(work, config)) {
		verdict = follow_requests(work, config);
		if (verdict == HOPPER_PASSED && leads_to_receiver(work, config, port)) {
			/* A group's packet comes by once for each port. */
			if (!hopper_is_to_group(&config->summary.broadcasts, &work->packet.flow))
				meter_plain(work, HOPPER_WAY_INSIDE);
			return true;
		}
	}
	if (try_legacy(work, config, 0, HOPPER_NO_FLOW, false) == HOPPER_LEGACY)
		return true;
	/* It has been counted, and this is one of the copies that a bridge floods. */
	if (work->from || verdict == HOPPER_PASSED)
		return stage_now(endpoint, port->stage) != HOPPER_ENFORCE;
	if (!settle_inside(work, endpoint, config, verdict,
			   port->stage < config->summary.stage ? port->stage : config->summary.stage))
		return false;
	note_flowless(work, config);
	return true;
}

#endif
