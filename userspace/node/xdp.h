/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the XDP object's maps: through the programs attached in this network namespace, and where they are pinned. */
#ifndef HOPPER_XDP_H
#define HOPPER_XDP_H

#include <net/if.h>

#include "store.h"

struct xdp_interface {
	char name[IF_NAMESIZE];
	bool tuned;
};

/* Usually one. Programs that were attached under different BPF file systems each bring their own. */
struct map_set {
	struct {
		u32 id;
		int fd;
	} *maps;
	u32 count;
};

struct xdp {
	struct xdp_interface *interfaces;
	u32 interface_count;
	struct map_set routers;
	struct map_set counters;
	bool mounted; /* we had to mount the BPF file system */
};

int xdp_find_attached(struct xdp *xdp);
int xdp_find_pinned(struct xdp *xdp);
/* Pins new maps where `ip link` will look for them. */
int xdp_create_maps(struct xdp *xdp);
/* An empty array for one struct hopper_router. */
int xdp_create_router(void);
void xdp_close(struct xdp *xdp);

#endif
