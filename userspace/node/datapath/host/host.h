/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A host: the module, and the sequence lease and replay heads that it needs from the disk. */
#ifndef HOPPER_HOST_H
#define HOPPER_HOST_H

#include <net/if.h>

#include "channel/channel.h"
#include "datapath/host/module.h"

struct interface_names {
	char names[HOPPER_MAX_ADDRESSES][IF_NAMESIZE];
	u32 count;
};

/* `enrols` is null, or the installation that this load begins, which takes a new instance number. */
int host_load(struct module *module, const struct store *store, const struct buffer *file,
	      const struct hopper_summary *summary, const struct hopper_identity *enrols, bool force);
int host_save_heads(struct module *module, const struct store *store);
bool host_needs_lease(const struct module *module);
bool interface_is_among(const struct interface_names *names, const char *name);
/* The interfaces that hold one of these addresses. */
int host_holders(const struct hopper_address *addresses, u32 count, bool with_macs, struct interface_names *found);

static inline int host_interfaces(const struct module *module, struct interface_names *found)
{
	return host_holders(module->addresses, module->summary.address_count, true, found);
}

#endif
