/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A host: its backend, and the sequence lease and replay heads that it needs from the disk. */
#ifndef HOPPER_HOST_H
#define HOPPER_HOST_H

#include <net/if.h>

#include "channel/channel.h"
#include "datapath/host/backend.h"

struct interface_names {
	char names[HOPPER_MAX_ADDRESSES][IF_NAMESIZE];
	u32 count;
};

/* `next` is the bundle about to be loaded, or null. Close the host whether this succeeds or not. */
int host_open(struct host *host, const struct hopper_summary *next);
void host_close(struct host *host);
/* `enrols` is null, or the installation that this load begins, which takes a new instance number. */
int host_load(struct host *host, const struct store *store, const struct buffer *file,
	      const struct hopper_summary *summary, const struct hopper_identity *enrols, bool force);
int host_save_heads(struct host *host, const struct store *store);
bool host_needs_lease(const struct host *host);
bool interface_is_among(const struct interface_names *names, const char *name);
void interface_add(struct interface_names *names, const char *name);
/* The interfaces that hold one of these addresses, or that a host's settings name. */
int host_holders(const struct hopper_address *addresses, u32 count, bool with_macs, struct hopper_records settings,
		 struct interface_names *found);

static inline int host_interfaces(const struct host *host, struct hopper_records settings,
				  struct interface_names *found)
{
	return host_holders(host->addresses, host->summary.address_count, true, settings, found);
}

#endif
