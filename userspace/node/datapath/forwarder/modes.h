/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The choice of XDP's mode, and of the verifier's form, for one port. hopperd follows it, and the doctor foretells it.
 */
#ifndef HOPPER_MODES_H
#define HOPPER_MODES_H

#include <linux/if_link.h>

#include "datapath/forwarder/cards.h"

enum mode { MODE_AUTO, MODE_NATIVE, MODE_GENERIC, MODES };

/* Larger frames may not fit in one of the driver's buffers. */
enum { LARGEST_PLAIN_MTU = 3000 };

/* What the operator has said with --xdp. All zeros is nothing. */
struct wishes {
	struct wish {
		char pattern[IF_NAMESIZE * 2];
		enum mode mode;
	} *all;
	u32 count;
};

/* The MTUs that a port may be given after the verifier is attached. */
struct needs {
	u32 mtu; /* by the policy */
	u32 ethernet_mtu; /* if the plant has full-size frames in Ethernet mode, which a forwarder's bundle does not say
			   */
};

struct choice {
	enum mode mode;
	const char *reason; /* for generic mode, or null */
};

extern const char *const mode_names[MODES];

/* Takes MODE or PATTERN=MODE. False if it is neither. */
bool wishes_add(struct wishes *wishes, const char *text);
/* The last one that matches. */
enum mode wish_for(const struct wishes *wishes, const struct link *link);

/* A null `summary` stands for a domain with the defaults. */
struct needs needs_of(const struct link *link, const struct hopper_summary *summary, struct hopper_records settings);
/* For a port that is to get the verifier now. */
struct choice mode_choose(const struct link *link, const struct card *card, struct needs needs, enum mode wish);
bool mode_needs_frags(enum mode mode, const struct card *card, struct needs needs);
/* The mode in which a port that has the verifier is to have it. */
enum mode mode_review(const struct link *link, const struct card *card, struct needs needs, enum mode wish);

/* That of the program on the link, which must have one. */
static inline enum mode mode_of(const struct link *link)
{
	return link->attached == XDP_ATTACHED_SKB ? MODE_GENERIC : MODE_NATIVE;
}

#endif
