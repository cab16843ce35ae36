// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "datapath/host/port_roles.h"

const enum endpoint_program role_programs[NO_ROLE + 1][2] = {
	[INSIDE] = { HOOK_ENTER, HOOK_GUARD },	  [OUTSIDE] = { HOOK_CHECK, HOOK_DIVERT },
	[SHIELDED] = { HOOK_SHIELD, NO_PROGRAM }, [CONCEALED] = { HOOK_SHIELD, HOOK_CONCEAL },
	[VETH_NEAR] = { NO_PROGRAM, HOOK_CARRY }, [VETH_FAR] = { HOOK_TAG, NO_PROGRAM },
	[NO_ROLE] = { NO_PROGRAM, NO_PROGRAM },
};

int roles_read(struct roles *roles, struct hopper_records settings)
{
	const struct hopper_config *config = endpoint_config();
	/* Patterns can match more interfaces than the list holds, so is_protected() looks at those. */
	const struct hopper_records no_patterns = {};

	roles->settings = settings;
	return host_holders(config->addresses, config->summary.address_count, false, no_patterns, &roles->holders) ?:
		       list_links(&roles->links);
}

struct hopper_port *port_place(u32 ifindex)
{
	for (int place = 0; place < HOPPER_MAX_PORTS; place++)
		if (endpoint.state->ports[place].ifindex == ifindex)
			return &endpoint.state->ports[place];
	return NULL;
}

/* A VLAN device, or a bridge's port, has the MAC address of the interface that really holds it. */
static bool holds_mac(const struct links *links, const struct link *link)
{
	const struct hopper_config *config = endpoint_config();

	if ((link->master && !link_is(link_by_index(links, link->master), "vrf")) || link_is(link, "vlan"))
		return false;
	for (u32 i = 0; i < config->summary.address_count; i++)
		if (config->addresses[i].family == HOPPER_ETHERNET && !memcmp(config->addresses[i].bytes, link->mac, 6))
			return true;
	return false;
}

static bool is_protected(const struct roles *roles, const char *name)
{
	return interface_is_among(&roles->holders, name) ||
	       name_is_listed(name, roles->settings, HOPPER_RECORD_PROTECTED);
}

static enum role named_role(const struct roles *roles, const struct link *link)
{
	if (link->index == endpoint.state->veth_in || link->index == endpoint.state->veth_out)
		return NO_ROLE;
	if (!endpoint_config()->summary.is_delegate)
		return holds_mac(&roles->links, link) || is_protected(roles, link->name) ? OUTSIDE : NO_ROLE;
	return link_is_named(link, roles->settings, HOPPER_RECORD_OUTSIDE) ? OUTSIDE :
	       link_is_named(link, roles->settings, HOPPER_RECORD_INSIDE)  ? INSIDE :
									     NO_ROLE;
}

bool roles_cover(const struct roles *roles, const struct link *link)
{
	const struct link *lower = link_is(link, "vlan") ? link_by_index(&roles->links, link->lower) : NULL;
	const struct link *master = link_by_index(&roles->links, link->master);

	if (lower && (port_place(lower->index) || named_role(roles, lower) != NO_ROLE || roles_cover(roles, lower)))
		return true;
	return !endpoint_config()->summary.is_delegate && master && !link_is(master, "vrf") &&
	       named_role(roles, master) != NO_ROLE;
}

static enum role asked_role(const struct roles *roles, const struct link *link)
{
	return roles_cover(roles, link) ? NO_ROLE : named_role(roles, link);
}

bool roles_ask_for(const struct roles *roles, const struct link *link)
{
	return asked_role(roles, link) != NO_ROLE;
}

/* Whatever it receives has come by a program on another interface. */
static bool is_above_others(const struct link *link)
{
	return link_is(link, "bridge") || link_is(link, "bond") || link_is(link, "vrf") ||
	       (link_is(link, "vlan") && link->lower);
}

enum role role_of(const struct roles *roles, const struct link *link)
{
	const struct hopper_config *config = endpoint_config();
	const struct hopper_port *port = port_place(link->index);
	enum role role = asked_role(roles, link);

	if (role != NO_ROLE)
		return role;
	if (port)
		return port->outside ? OUTSIDE : INSIDE;
	if (link->index == endpoint.state->veth_in)
		return VETH_NEAR;
	if (link->index == endpoint.state->veth_out)
		return VETH_FAR;
	if (config->encrypted_flows && link->is_port)
		return CONCEALED;
	return is_above_others(link) ? NO_ROLE : SHIELDED;
}

static void find_hazard(const struct links *links, const struct link *link, enum role role, struct faults *faults)
{
	const struct link *master = link_by_index(links, link->master);

	if (role == OUTSIDE && link_is(link, "bridge"))
		fault_add(faults, FAULT_OPEN, NULL,
			  "%s is a bridge, which forwards among its ports unchecked: make one of them the outside",
			  link->name);
	else if (link_is(master, "bond"))
		fault_add(faults, FAULT_OPEN, NULL,
			  "%s is in the bond %s, whose other ports go unchecked: name the bond", link->name,
			  master->name);
	else if (link->has_switch_id && link_is(master, "bridge"))
		fault_add(faults, FAULT_OPEN, NULL,
			  "%s is a port of a switch chip, which bridges in hardware and unchecked", link->name);
}

static void find_delegate_faults(const struct roles *roles, struct faults *faults)
{
	u32 counts[OUTSIDE + 1] = {};

	for_each_link(link, &roles->links) {
		enum role role = role_of(roles, link);

		if (!is_port(role))
			continue;
		counts[role]++;
		find_hazard(&roles->links, link, role, faults);
	}
	if (!counts[INSIDE] || !counts[OUTSIDE])
		fault_add(faults, FAULT_UNPLACED, "correct 'inside' and 'outside' in the policy",
			  "no interface has the name of this delegate's %s port",
			  counts[INSIDE] ? "outside" : "inside");
}

static void find_host_faults(const struct roles *roles, struct faults *faults)
{
	struct if_nameindex *all = if_nameindex();

	for (const struct if_nameindex *one = all; one && one->if_name; one++)
		if (is_protected(roles, one->if_name) && !link_by_name(&roles->links, one->if_name) &&
		    strcmp(one->if_name, "lo"))
			fault_add(faults, FAULT_OPEN, NULL, "%s is not Ethernet, so only the module can protect it",
				  one->if_name);
	if (all)
		if_freenameindex(all);
}

void roles_find_faults(const struct roles *roles, struct faults *faults)
{
	if (endpoint_config()->summary.is_delegate)
		find_delegate_faults(roles, faults);
	else
		find_host_faults(roles, faults);
}
