/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The machine's Ethernet interfaces, as the kernel lists them. */
#ifndef HOPPER_INTERFACES_H
#define HOPPER_INTERFACES_H

#include <net/if.h>

#include "bundle.h"

struct link {
	char name[IF_NAMESIZE];
	char kind[16]; /* "bridge", "veth" and so on; empty for hardware */
	char alias[64];
	u8 mac[6];
	u32 index;
	u32 flags; /* IFF_* */
	u32 mtu;
	u32 max_mtu; /* or 0 */
	u32 master; /* the bridge or bond that it is in, or 0 */
	u32 lower; /* the interface that it is stacked on, or a veth's peer; 0 if that is in another namespace */
	u32 program_id;
	u8 attached; /* XDP_ATTACHED_* */
	bool is_port; /* frames enter the machine here, and not through an interface below */
	bool has_carrier; /* it is up, and so is the link */
	bool has_switch_id;
	u16 ipvlan_mode; /* IPVLAN_MODE_* */
};

struct links {
	struct link *all; /* the caller frees it */
	u32 count;
};

#define for_each_link(one, links) \
	for (const struct link *one = (links)->all; one < (links)->all + (links)->count; one++)

int list_links(struct links *links);
/* Null if there is none. */
const struct link *link_by_index(const struct links *links, u32 index);
const struct link *link_by_name(const struct links *links, const char *name);
/* Whether one of the bundle's patterns of this type matches it. */
bool name_is_listed(const char *name, struct hopper_records settings, enum hopper_record_type type);

static inline bool link_is_named(const struct link *link, struct hopper_records settings, enum hopper_record_type type)
{
	return name_is_listed(link->name, settings, type);
}

static inline bool link_is(const struct link *link, const char *kind)
{
	return link && !strcmp(link->kind, kind);
}
/* Sends one of the commands of <linux/ethtool.h>. Sets errno and says nothing. */
int link_ethtool(const char *interface, void *command);

#endif
