/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What receiving and sending share. */
#include "node.h"
#include "base/alarms.h"
#include "plain.h"

struct hopper_node hopper_node;

void hopper_read_link(size_t len, struct hopper_link *link)
{
	hopper_parse_link(&hopper_node.head, len, link);
}

bool hopper_read_plain(const struct hopper_link *link, struct hopper_packet *packet)
{
	return hopper_parse_plain(&hopper_node.head, link, packet);
}

void hopper_copy(u8 *to, const u8 *from, size_t len)
{
	for (const u8 *end = from + (len & ~7); from < end; to += 8, from += 8) {
		HOPPER_UNALIGNED(u64, to) = HOPPER_UNALIGNED(u64, from);
	}
	for (len %= 8; len; len--) {
		*to++ = *from++;
	}
}

bool hopper_same(const void *one, const void *other, size_t len)
{
	for (size_t at = 0; at < len; at += 4) {
		if (HOPPER_UNALIGNED(u32, (const u8 *)one + at) !=
		    HOPPER_UNALIGNED(u32, (const u8 *)other + at)) {
			return false;
		}
	}
	return true;
}

const struct hopper_flow *hopper_plain_flow(const struct hopper_link *link,
					    struct hopper_packet *packet)
{
	hopper_read_plain(link, packet);
	hopper_guess_flow(packet);
	return &packet->flow;
}

bool hopper_settle(enum hopper_verdict verdict, u8 stage, const struct hopper_flow *flow, u32 port)
{
	bool fails = hopper_is_drop(verdict), would_drop = fails && stage != HOPPER_ENFORCE;

	(would_drop ? hopper_node.counts.would_drop : hopper_node.counts.packets)[verdict]++;
	if (HOPPER_HAS(FOLLOW) && fails && flow && flow->family) {
		hopper_alarms_add(flow, verdict | (would_drop ? HOPPER_WOULD_DROP : 0), port);
	}
	return !fails || would_drop;
}

u32 hopper_legacy_rule(const struct hopper_link *link, u32 port, struct hopper_origin *origin)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	u32 rule = HOPPER_HAS(LEAN) && link->type != HOPPER_TYPE_ARP ?
			   HOPPER_RULE_NONE :
			   hopper_rule_of(&keyring->legacy, &hopper_node.head, link);

	hopper_read_origin(origin, &hopper_node.head, link, hopper_node.frame + 6, port);
	return hopper_rule_holds(&keyring->legacy, keyring->legacy_senders, rule, origin) ? rule :
											    0;
}

bool hopper_is_unmanaged(struct hopper_packet *packet)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	bool found = !HOPPER_HAS(LEAN) &&
		     hopper_find_unmanaged(keyring->unmanaged, keyring->unmanaged_count, packet);

	/* The search has left its last guess there. */
	if (!found) {
		packet->flow.flags = 0;
	}
	return found;
}

u32 hopper_plain_mtu(void)
{
	const struct hopper_keyring *keyring = &hopper_node.keyring;
	u32 mtu = keyring->mtu && keyring->mtu < HOPPER_LINK_MTU ? keyring->mtu : HOPPER_LINK_MTU;
	u32 tag_len = 0;

	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		if (keyring->epochs[i].params.tag_len > tag_len) {
			tag_len = keyring->epochs[i].params.tag_len;
		}
	}
	return mtu - HOPPER_HEADER_LEN - tag_len;
}
