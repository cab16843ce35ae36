/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A site link's two devices: the VXLAN or L2TPv3 tunnel, and the MACsec device on it. They outlive hopperd. */
#ifndef HOPPER_TUNNEL_H
#define HOPPER_TUNNEL_H

#include "bundle.h"
#include "base/interfaces.h"
#include "links/macsec.h"

enum { TUNNEL_KEY_ETHERTYPE = 0x88b6 };

struct tunnel {
	u32 ifindex;
	struct macsec macsec;
	bool has_verifier;
};

static inline bool tunnel_has_relay(const struct hopper_site_link *record)
{
	return !hopper_get_be(64, record->local.bytes) && !hopper_get_be(64, record->local.bytes + 8);
}

/* Whether this is the lower device of a site link, or the upper one. */
bool is_tunnel(const struct link *link);
bool is_on_tunnel(const struct links *links, const struct link *link);
/* The tunnel that was built in full from this record, whatever its MTU was, or null. */
const struct link *tunnel_find(const struct links *links, const struct hopper_site_link *record);
/* The MTU that it takes of the foreign network. */
u32 tunnel_outer_mtu(const struct hopper_site_link *record);
/* Adopts or builds the devices, and brings them in line. Returns null, or the step that failed and set errno. */
const char *tunnel_sync(struct tunnel *tunnel, const struct links *links, const struct hopper_site_link *record);
/* Takes the MACsec device and its keys with it. */
void tunnel_remove(const char *name);

#endif
