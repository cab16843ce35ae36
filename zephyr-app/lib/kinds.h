/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What becomes of the traffic of each kind of interface. */
#ifndef HOPPER_KINDS_H
#define HOPPER_KINDS_H

#include "module.h"

/* Its symbol, its name, and whether its frames may pass without a check of their own. */
#define HOPPER_KINDS(X)                                          \
	X(OURS, "hopper", true)                                  \
	X(PORT, "port", false)                                   \
	X(STACKED, "virtual", true)                              \
	X(LOOPBACK, "loopback", true)                            \
	X(CAN, "can", true)                                      \
	X(OFFLOADED, "offloaded", true)                          \
	X(ETHERNET, "ethernet", HOPPER_HAS(OPEN_ETHERNET))       \
	X(WIFI, "wifi", HOPPER_HAS(OPEN_WIFI))                   \
	X(IEEE802154, "ieee802154", HOPPER_HAS(OPEN_IEEE802154)) \
	X(OPENTHREAD, "openthread", HOPPER_HAS(OPEN_OPENTHREAD)) \
	X(PPP, "ppp", HOPPER_HAS(OPEN_PPP))                      \
	X(OTHER, "other", HOPPER_HAS(OPEN_OTHER))

#define HOPPER_KIND_AS_ENUM(symbol, name, passes) HOPPER_KIND_##symbol,
#define HOPPER_KIND_AS_NAME(symbol, name, passes) name,
#define HOPPER_KIND_AS_BIT(symbol, name, passes) | (passes) << HOPPER_KIND_##symbol

enum hopper_kind { HOPPER_KINDS(HOPPER_KIND_AS_ENUM) HOPPER_KIND_COUNT };

/* For the shell: frames in both directions that were refused, or passed an open interface. */
struct hopper_kind_counts {
	atomic_t frames[HOPPER_KIND_COUNT];
	atomic_t eapol;
};

extern struct hopper_kind_counts hopper_kind_counts;

/* These take no lock. */
enum hopper_kind hopper_kind_of(struct net_if *iface);
bool hopper_is_wifi(struct net_if *iface);

static inline bool hopper_kind_passes(enum hopper_kind kind)
{
	return (0 HOPPER_KINDS(HOPPER_KIND_AS_BIT)) >> kind & 1;
}

#endif
