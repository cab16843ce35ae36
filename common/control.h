/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Control epochs: their numbers on the wire, and the one flow that they are good for. */
#ifndef HOPPER_CONTROL_H
#define HOPPER_CONTROL_H

#include "packet.h"

struct hopper_controller {
	u8 address[16];
	u8 port[2];
	u8 family; /* 0 where there is none */
} __attribute__((aligned(8)));

struct hopper_controllers {
	struct hopper_controller by_family[2]; /* IPv4, then IPv6 */
};

HOPPER_INLINE u8 hopper_epoch_id(u32 number, bool control)
{
	return number % HOPPER_DATA_EPOCHS + (control ? HOPPER_DATA_EPOCHS : 0);
}

HOPPER_INLINE bool hopper_is_control(u8 epoch_id)
{
	return epoch_id >= HOPPER_DATA_EPOCHS;
}

HOPPER_INLINE bool hopper_has_controller(const struct hopper_controllers *controllers)
{
	return controllers->by_family[0].family || controllers->by_family[1].family;
}

/* For a packet of a control epoch that has passed the checks of fields.h: HOPPER_PASSED or HOPPER_WRONG_PORT. */
HOPPER_OUTLINE int hopper_check_control(const struct hopper_controllers *controllers,
					const struct hopper_packet *packet)
{
	HOPPER_NONNULL(controllers && packet);
	const struct hopper_flow *flow = &packet->flow;
	const struct hopper_controller *controller = &controllers->by_family[flow->family == HOPPER_IPV6];
	const u8 *address = flow->flags ? flow->sender : flow->receiver;

	if (flow->family != controller->family || flow->protocol != HOPPER_PROTO_UDP || packet->in_pieces ||
	    flow->flags & HOPPER_ANY_PORT || hopper_get_le(16, flow->port) != hopper_get_le(16, controller->port) ||
	    hopper_get_le(64, address) != hopper_get_le(64, controller->address) ||
	    hopper_get_le(64, address + 8) != hopper_get_le(64, controller->address + 8))
		return HOPPER_WRONG_PORT;
	return HOPPER_PASSED;
}

#endif
