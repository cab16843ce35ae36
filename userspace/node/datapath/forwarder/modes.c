// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fnmatch.h>
#include <linux/if_ether.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/failure.h"
#include "datapath/forwarder/modes.h"
#include "links/tunnel.h"

/* With the longest tag, since a later epoch may have it. A length of two bytes follows the tag. */
enum { ETHERNET_MODE_MTU = ETH_DATA_LEN + HOPPER_HEADER_LEN + HOPPER_MAX_TAG + 2 };

const char *const mode_names[MODES] = { "auto", "native", "generic" };

bool wishes_add(struct wishes *wishes, const char *text)
{
	const char *equals = strrchr(text, '=');
	struct wish wish = { .pattern = "*" };

	while (wish.mode < MODES && strcmp(equals ? equals + 1 : text, mode_names[wish.mode]))
		wish.mode++;
	if (wish.mode == MODES || equals == text || (equals && (size_t)(equals - text) >= sizeof(wish.pattern)))
		return false;
	if (equals)
		snprintf(wish.pattern, sizeof(wish.pattern), "%.*s", (int)(equals - text), text);
	wishes->all = grow(wishes->all, wishes->count, sizeof(wish));
	wishes->all[wishes->count++] = wish;
	return true;
}

enum mode wish_for(const struct wishes *wishes, const struct link *link)
{
	for (u32 i = wishes->count; i--;)
		if (!fnmatch(wishes->all[i].pattern, link->name, 0))
			return wishes->all[i].mode;
	return MODE_AUTO;
}

struct needs needs_of(const struct link *link, const struct hopper_summary *summary, struct hopper_records settings)
{
	/* A virtual interface's limit may come from the very program that is on its peer. */
	u32 most = !link->kind[0] && link->max_mtu ? link->max_mtu : ANY_MTU;
	u32 mtu = summary ? summary->mtu : ETH_DATA_LEN;
	const u8 *record;

	/* Before the network is configured, any port may turn out to be the one that a site link leaves by. */
	while ((record = hopper_records_next(&settings, HOPPER_RECORD_LINK)))
		mtu = MAX(mtu, tunnel_outer_mtu((const void *)record));
	mtu = MAX(link->mtu, MIN(mtu, most));
	return (struct needs){ mtu, MAX(mtu, MIN(ETHERNET_MODE_MTU, most)) };
}

/* A guessed limit is no reason to give up native mode for frames that the plant may never have. */
static u32 room_wanted(const struct card *card, struct needs needs)
{
	return card->is_known ? needs.ethernet_mtu : needs.mtu;
}

bool mode_needs_frags(enum mode mode, const struct card *card, struct needs needs)
{
	if (mode == MODE_NATIVE && card->has_frags && room_wanted(card, needs) > card->plain_mtu)
		return true;
	return needs.mtu > LARGEST_PLAIN_MTU;
}

/* Generic mode skips a frame that tc has redirected, and on a veth that may be any frame of its peer's. */
static bool grants_generic(const struct card *card, enum mode wish)
{
	return wish == MODE_GENERIC && strcmp(card->driver, "veth");
}

static const char *why_not_native(const struct link *link, const struct card *card, struct needs needs, enum mode wish)
{
	bool is_native = link->attached == XDP_ATTACHED_DRV;

	if (grants_generic(card, wish))
		return "--xdp says so";
	if (!card->has_native)
		return "the driver has no native mode";
	if (wish == MODE_NATIVE)
		return NULL;
	/* A native program can only be replaced by another: to leave that mode restarts the port too. */
	if (is_native && link->has_carrier && card->restarts & RESTARTS_ON_ATTACH)
		return NULL;
	if (needs.mtu > card_native_mtu(card))
		return card->is_known ? "native mode would refuse the MTU that it needs" :
					"native mode might refuse the MTU that it needs";
	if (room_wanted(card, needs) > card_native_mtu(card))
		return "native mode would refuse the MTU that full-size frames need in Ethernet mode";
	if (card->restarts & RESTARTS_ON_REPLACE)
		return "in native mode each start of hopperd would restart the port";
	if (link->has_carrier && card->restarts & RESTARTS_ON_ATTACH)
		return card->is_known ? "the port is in use, and native mode would restart it" :
					"the port is in use, and native mode might restart it";
	return NULL;
}

struct choice mode_choose(const struct link *link, const struct card *card, struct needs needs, enum mode wish)
{
	const char *reason = why_not_native(link, card, needs, wish);

	return (struct choice){ reason ? MODE_GENERIC : MODE_NATIVE, reason };
}

/* A change of mode loses packets, so one that nobody has asked for waits until the port is set down. */
enum mode mode_review(const struct link *link, const struct card *card, struct needs needs, enum mode wish)
{
	if (wish == MODE_NATIVE)
		return card->has_native && link->mtu <= card_native_mtu(card) ? MODE_NATIVE : mode_of(link);
	if (grants_generic(card, wish) || (!(link->flags & IFF_UP) && why_not_native(link, card, needs, wish)))
		return MODE_GENERIC;
	return mode_of(link);
}
