/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the XDP object's maps: through the programs attached in this network namespace, and where they are pinned. */
#ifndef HOPPER_XDP_H
#define HOPPER_XDP_H

#include <net/if.h>

#include "base/store.h"
#include "datapath/bpf/objects.h"

struct xdp_interface {
	char name[IF_NAMESIZE];
	bool tuned;
	bool is_generic;
	bool has_frags;
};

/* Usually one. Programs that were attached under different BPF file systems each bring their own. */
struct map_set {
	struct {
		u32 id;
		int fd;
	} *maps;
	u32 count;
};

enum xdp_map { XDP_ROUTER, XDP_COUNTERS, XDP_DROPS, XDP_BYPASS, XDP_MAPS };

struct xdp {
	struct xdp_interface *interfaces;
	u32 interface_count;
	struct map_set sets[XDP_MAPS];
	bool outdated; /* an attached program is of release 0.1.0, and takes any other suite for speck-blake3 */
	bool mounted; /* we had to mount the BPF file system */
};

extern const char *const xdp_map_names[XDP_MAPS];

int xdp_find_attached(struct xdp *xdp);
int xdp_find_pinned(struct xdp *xdp);
/* Keeps descriptors of the maps in use, and changes to ACCESS_BY_PIN. Returns how many interfaces have our program. */
u32 xdp_remember(void);
/* A descriptor if the program is one of ours, and otherwise -1. */
int xdp_open_program(u32 id, bool *frags);
/* Makes the folder in which `ip link` looks for pins. */
int xdp_prepare_pins(struct xdp *xdp);
/* Pins a map there, in place of any of that name. */
int xdp_pin(int fd, const char *name);
/* Notes beside the pins that an interface has, or no longer needs, the verifier. That outlasts hopperd, but not a boot.
 */
void xdp_note_place(u32 ifindex, bool is_ours);
bool xdp_place_was_ours(u32 ifindex);
int xdp_create_maps(struct xdp *xdp);
/* An empty array for one struct hopper_router. */
int xdp_create_router(void);
/* The array that a router map points at. Sets errno, to ENOENT if that is nothing that we can reach. */
int xdp_open_keys(int router);
/* Pins that array, or with -1 nothing, for a hopperd that can no longer look it up. */
void xdp_pin_keys(int keys);
void xdp_close(struct xdp *xdp);

#endif
