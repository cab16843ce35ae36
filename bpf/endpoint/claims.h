/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Holding each device to its own addresses. */
#ifndef HOPPER_ENDPOINT_CLAIMS_H
#define HOPPER_ENDPOINT_CLAIMS_H

#include "judge.h"
#include "send.h"

/* A false claim is told by the stage at which it is to be judged. */
enum { CLAIM_PROVEN = HOPPER_OBSERVE + 1, CLAIM_NONE };

HOPPER_INLINE bool may_be_on(const struct hopper_entry *owner, const struct hopper_port *port)
{
	const u64 *wanted = (const u64 *)&owner->port, *found = (const u64 *)&port->name;

	return !wanted[0] || (wanted[0] == found[0] && wanted[1] == found[1]);
}

/* Whether the frame has the MAC address and the port that the policy gives this address's device. */
HOPPER_INLINE bool may_use(const struct hopper_entry *owner, const struct work *work, const struct hopper_port *port)
{
	u64 mac = HOPPER_UNALIGNED(u64, owner->mac);

	return !owner->is_own && (!mac || mac == HOPPER_UNALIGNED(u64, work->origin.mac)) && may_be_on(owner, port);
}

/* Of the two devices that share a floating address, the second if the frame cannot be the first one's. */
static __noinline const struct hopper_entry *claimant(struct work *work, const struct hopper_config *config,
						      const struct hopper_port *port, u8 family, const u8 *address)
{
	const struct hopper_entry *first = owner_of(work, config, family, address);

	if (!first || !config->has_shared || may_use(first, work, port))
		return first;
	return find_address(work, config, HOPPER_ENTRY_OWNER, 1, family, address) ?: first;
}

/* No address yet, or IPv6's link-local one, which no policy lists. */
HOPPER_INLINE bool is_anyones(u8 family, const u8 *address)
{
	return !(HOPPER_UNALIGNED(u64, address) | HOPPER_UNALIGNED(u64, address + 8)) ||
	       (family == HOPPER_IPV6 && hopper_get_be(64, address) == 0xfe80ull << 48);
}

/* The address that a neighbour advertisement speaks for, or null. */
HOPPER_INLINE const u8 *advertised(const struct work *work)
{
	const u8 *ip = work->head.bytes + (work->link.at & 0x1f);

	return work->link.type == HOPPER_TYPE_IPV6 && ip[6] == HOPPER_PROTO_ICMPV6 && ip[40] == 136 ? ip + 48 : NULL;
}

/* For a frame from inside, whose origin has been read. */
HOPPER_OUTLINE int judge_claim(struct work *work, const struct hopper_config *config, const struct hopper_port *port)
{
	if (!work || !config || !port)
		return HOPPER_ENFORCE;
	const struct hopper_entry *by_ip = claimant(work, config, port, work->origin.family, work->origin.ip), *device,
				  *spoken_for;
	u8 mac[16] __attribute__((aligned(8))) = {};
	const u8 *target = advertised(work);
	bool foreign;

	if (is_opaque(work))
		return config->strictest;
	if (by_ip && !may_use(by_ip, work, port))
		return by_ip->stage & HOPPER_OBSERVE;
	memcpy(mac, work->origin.mac, sizeof(work->origin.mac));
	device = by_ip && HOPPER_UNALIGNED(u64, by_ip->mac) ? by_ip :
		 config->has_macs			    ? owner_of(work, config, HOPPER_ETHERNET, mac) :
							      NULL;
	if (device && !may_use(device, work, port))
		return device->stage & HOPPER_OBSERVE;

	foreign = !by_ip && !is_anyones(work->origin.family, work->origin.ip);
	if (target) {
		spoken_for = claimant(work, config, port, HOPPER_IPV6, target);
		if (spoken_for && !may_use(spoken_for, work, port))
			return spoken_for->stage & HOPPER_OBSERVE;
		foreign |= !spoken_for && !is_anyones(HOPPER_IPV6, target);
	}
	/* Where the policy has said whose frames these are, they may speak for nobody else, unless their contents go
	 * unchecked. */
	if (foreign && device)
		return read_as_ethernet(work) && has_flow(work, config) ? CLAIM_PROVEN : device->stage & HOPPER_OBSERVE;
	if (foreign && port->tied)
		return port->stage & HOPPER_OBSERVE;
	return device || (by_ip && work->link.type != HOPPER_TYPE_ARP) ? CLAIM_PROVEN : CLAIM_NONE;
}

#endif
