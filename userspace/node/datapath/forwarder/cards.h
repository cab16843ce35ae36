/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What an interface's driver can do under XDP, and what makes it restart the port. docs/cards.md has the table. */
#ifndef HOPPER_CARDS_H
#define HOPPER_CARDS_H

#include "base/interfaces.h"

enum {
	RESTARTS_ON_ATTACH = 1 << 0, /* when a native program comes or goes */
	RESTARTS_ON_REPLACE = 1 << 1, /* also when one takes the place of another, as at each start of hopperd */
	RESTARTS_ON_VLAN = 1 << 2, /* when its VLAN offload changes */
	RESTARTS_ON_MERGING = 1 << 3, /* when LRO or hardware GRO does */
};

enum { ANY_MTU = 65535 };

struct card {
	char driver[32];
	bool is_known; /* otherwise the rest is a careful guess */
	bool has_native;
	bool has_frags;
	u32 plain_mtu; /* the largest that can be set under a native program without xdp.frags */
	u8 restarts;
};

struct card card_of(const struct link *link);

static inline u32 card_native_mtu(const struct card *card)
{
	return card->has_frags ? ANY_MTU : card->plain_mtu;
}

#endif
