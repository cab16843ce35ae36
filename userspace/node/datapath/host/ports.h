/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which interfaces have the endpoint's programs: a delegate's ports, or those that hold a host's addresses. */
#ifndef HOPPER_PORTS_H
#define HOPPER_PORTS_H

#include "bundle.h"

/*
 * Attaches where the settings ask for it, and fails if a port cannot be protected. Only with `release` does it
 * detach elsewhere, so that an interface whose address goes and comes back is never open meanwhile.
 */
int ports_sync(struct hopper_records settings, bool release);
void ports_release_all(void);

#endif
