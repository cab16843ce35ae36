/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which of the endpoint's programs each interface needs. */
#ifndef HOPPER_PORT_ROLES_H
#define HOPPER_PORT_ROLES_H

#include "base/faults.h"
#include "base/interfaces.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/host.h"

/* The first two are ports: a delegate's, or those that a host protects. */
enum role { INSIDE, OUTSIDE, SHIELDED, CONCEALED, VETH_NEAR, VETH_FAR, NO_ROLE };

struct roles {
	struct hopper_records settings;
	struct links links;
	struct interface_names holders;
};

/* By role and direction. */
extern const enum endpoint_program role_programs[NO_ROLE + 1][2];

/* Looks at the machine. The caller frees `links.all` if this succeeds. */
int roles_read(struct roles *roles, struct hopper_records settings);
/* Whether the bundle makes it a port now. */
bool roles_ask_for(const struct roles *roles, const struct link *link);
/* Whether its frames pass a port below or above it. They must not be judged twice. */
bool roles_cover(const struct roles *roles, const struct link *link);
/* A port stays one until it is released, so that an interface whose address goes and comes back is never open. */
enum role role_of(const struct roles *roles, const struct link *link);
/* Adds the set-ups in which frames never reach the programs, and the ports that are not there. */
void roles_find_faults(const struct roles *roles, struct faults *faults);
/* Its place among the ports, or null. An `ifindex` of 0 finds a free one. */
struct hopper_port *port_place(u32 ifindex);

static inline bool is_port(enum role role)
{
	return role <= OUTSIDE;
}

#endif
