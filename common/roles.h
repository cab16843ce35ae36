/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What senders and receivers decide, and forwarders need not: the same in the module, in BPF and in firmware. */
#ifndef HOPPER_ROLES_H
#define HOPPER_ROLES_H

#include "bundle.h"

/* Whether a packet on this flow leaves with a tag. `is_unready` is evaluated only where it matters. */
#define hopper_stage_tags(stage, flow, is_unready) \
	((stage) == HOPPER_ENFORCE || hopper_is_encrypted(flow) || ((stage) == HOPPER_TAG && !(is_unready)))

/* Whether sending it lets replies in. */
HOPPER_INLINE bool hopper_is_request(const struct hopper_packet *packet)
{
	return hopper_has_ports(packet->flow.protocol) && !(packet->flow.flags & HOPPER_REPLY);
}

/* Whether it is `unsolicited` unless it reverses a request. */
HOPPER_INLINE bool hopper_needs_request(const struct hopper_packet *packet)
{
	return packet->flow.flags & HOPPER_REPLY && hopper_shows_ports(packet);
}

/* Such a frame is `wrong_port`, and cannot be stripped even where it is let through. */
HOPPER_INLINE bool hopper_lacks_type(const struct hopper_packet *packet)
{
	return hopper_is_ethernet(packet->flow.family) && hopper_original_type(packet) < 0;
}

/* Whether a control packet may go on, as it is, to the raw socket whose owner checks its tag. */
HOPPER_INLINE enum hopper_verdict hopper_screen_control(const struct hopper_summary *summary,
							const struct hopper_head *head, struct hopper_packet *packet,
							bool to_us)
{
	enum hopper_verdict use = hopper_check_control(&summary->controllers, packet);

	/* The controller knows of epochs before its own host does, which could otherwise cut it off from every node. */
	if (to_us && use == HOPPER_PASSED && !packet->flow.flags)
		return HOPPER_PASSED;
	HOPPER_UNROLL
	for (u32 i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		if (i >= summary->control_count || hopper_epoch_id(summary->control[i].number, true) != packet->epoch)
			continue;
		if (!hopper_read_tag(packet, hopper_tag_of(head, packet), &summary->control[i].params,
				     &summary->broadcasts))
			return HOPPER_MALFORMED;
		return hopper_check_fields(packet, to_us) ?: use;
	}
	return HOPPER_UNKNOWN_EPOCH;
}

#endif
