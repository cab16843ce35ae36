// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/interfaces.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/host.h"
#include "datapath/host/ports.h"
#include "datapath/host/veth.h"

enum role { NO_ROLE, INSIDE, OUTSIDE };

/* A VLAN device, or a bridge's port, has the MAC address of the interface that really holds it. */
static bool holds_address(const struct hopper_config *config, const struct interface_names *holders,
			  const struct link *link)
{
	for (u32 i = 0; !link->master && !link_is(link, "vlan") && i < config->summary.address_count; i++)
		if (config->addresses[i].family == HOPPER_ETHERNET && !memcmp(config->addresses[i].bytes, link->mac, 6))
			return true;
	return interface_is_among(holders, link->name);
}

static enum role role_of(struct hopper_records settings, const struct interface_names *holders,
			 const struct links *links, const struct link *link)
{
	const struct hopper_config *config = endpoint_config();
	const struct link *lower = link_is(link, "vlan") ? link_by_index(links, link->lower) : NULL;

	if (link->index == endpoint.state->veth_in || link->index == endpoint.state->veth_out)
		return NO_ROLE;
	/* Its frames pass the programs below it, and must not be judged twice. */
	if (lower && role_of(settings, holders, links, lower) != NO_ROLE)
		return NO_ROLE;
	if (!config->summary.is_delegate)
		return holds_address(config, holders, link) ? OUTSIDE : NO_ROLE;
	return link_is_named(link, settings, HOPPER_RECORD_OUTSIDE) ? OUTSIDE :
	       link_is_named(link, settings, HOPPER_RECORD_INSIDE)  ? INSIDE :
								      NO_ROLE;
}

static struct hopper_port *place_of(u32 ifindex)
{
	for (int place = 0; place < HOPPER_MAX_PORTS; place++)
		if (endpoint.state->ports[place].ifindex == ifindex)
			return &endpoint.state->ports[place];
	return NULL;
}

/* Frames that never reach the programs would cross unchecked. */
static int check_hazards(const struct links *links, const struct link *link, enum role role)
{
	const struct link *master = link_by_index(links, link->master);

	if (!endpoint_config()->summary.is_delegate)
		return 0;
	if (role == OUTSIDE && link_is(link, "bridge"))
		return fail("%s is a bridge, which forwards among its ports unchecked: make one of them the outside",
			    link->name);
	if (link_is(master, "bond"))
		return fail("%s is in the bond %s, whose other ports go unchecked: name the bond", link->name,
			    master->name);
	if (link->has_switch_id && link_is(master, "bridge"))
		return fail("%s is a port of a switch chip, which bridges in hardware and unchecked", link->name);
	return 0;
}

static void describe_devices(struct hopper_port *port, struct hopper_records settings)
{
	const struct hopper_device *device;
	u8 stage = HOPPER_ENFORCE;
	bool tied = false, used = false;

	while ((device = (const void *)hopper_records_next(&settings, HOPPER_RECORD_DEVICE))) {
		if (device->port[0] && strcmp(device->port, port->name.text))
			continue;
		used = true;
		tied |= device->port[0];
		stage = MAX(stage, device->stage);
	}
	port->tied = tied;
	port->stage = used ? stage : endpoint_config()->laxest;
}

/* An `ingress` qdisc takes the place of the one that we need, and would put both programs in one hook. */
static int attach_both(const struct link *link, enum endpoint_program inward, enum endpoint_program outward)
{
	if (!hook_attach(link->index, INGRESS, endpoint.programs[inward])) {
		if (hook_program_id(link->index, EGRESS) == hook_program_id(link->index, INGRESS))
			return fail("cannot protect %s: it has an ingress qdisc, so make that a clsact one",
				    link->name);
		if (!hook_attach(link->index, EGRESS, endpoint.programs[outward]))
			return 0;
	}
	return errno == ENODEV ? 0 : fail_errno("cannot attach the endpoint to %s", link->name);
}

static int protect(struct hopper_records settings, const struct link *link, enum role role)
{
	struct hopper_port *port = place_of(link->index) ?: place_of(0);
	u32 inward, outward;

	if (!port)
		return fail("cannot protect %s: an endpoint has at most %d ports", link->name, HOPPER_MAX_PORTS);
	port->mtu = link->mtu;
	memcpy(port->name.text, link->name, sizeof(port->name.text));
	describe_devices(port, settings);
	inward = hook_program_id(link->index, INGRESS);
	outward = hook_program_id(link->index, EGRESS);
	if (!endpoint.is_new && port->ifindex && port->outside == (role == OUTSIDE) && inward && outward &&
	    inward != outward)
		return 0;
	port->outside = role == OUTSIDE;
	__atomic_store_n(&port->ifindex, link->index, __ATOMIC_RELEASE);
	return port->outside ? attach_both(link, HOOK_CHECK, HOOK_DIVERT) : attach_both(link, HOOK_ENTER, HOOK_GUARD);
}

static int shield(const struct link *link)
{
	const struct hopper_endpoint *state = endpoint.state;
	const struct hopper_config *config = endpoint_config();

	if (link->index == state->veth_in || link->index == state->veth_out || place_of(link->index))
		return 0;
	if (config->encrypted_flows && link->is_port && (endpoint.is_new || !hook_program_id(link->index, EGRESS)))
		return attach_both(link, HOOK_SHIELD, HOOK_CONCEAL);
	if (!config->summary.address_count || (!endpoint.is_new && hook_program_id(link->index, INGRESS)))
		return 0;
	if (hook_attach(link->index, INGRESS, endpoint.programs[HOOK_SHIELD]) && errno != ENODEV)
		return fail_errno("cannot shield this node's addresses on %s", link->name);
	return 0;
}

static void release_port(struct hopper_port *port)
{
	if (port->ifindex)
		hook_detach(port->ifindex);
	port->ifindex = 0;
}

static int prepare_veth(void)
{
	if (veth_prepare(&endpoint.state->veth_in, &endpoint.state->veth_out))
		return -1;
	if ((endpoint.is_new || !veth_program_id()) &&
	    hook_attach(endpoint.state->veth_out, INGRESS, endpoint.programs[HOOK_TAG]))
		return fail_errno("cannot attach the endpoint to " VETH_OUT);
	return 0;
}

int ports_sync(struct hopper_records settings, bool release)
{
	const struct hopper_config *config = endpoint_config();
	u32 counts[OUTSIDE + 1] = {};
	struct interface_names holders;
	struct links links;
	int result = 0;

	if (!config || endpoint.programs[HOOK_TAG] <= 0)
		return 0;
	if (prepare_veth() || host_holders(config->addresses, config->summary.address_count, false, &holders) ||
	    list_links(&links))
		return -1;
	for (struct hopper_port *port = endpoint.state->ports; port < endpoint.state->ports + HOPPER_MAX_PORTS;
	     port++) {
		const struct link *link = link_by_index(&links, port->ifindex);

		if (!link || (release && role_of(settings, &holders, &links, link) == NO_ROLE))
			release_port(port);
	}
	for_each_link(link, &links) {
		enum role role = role_of(settings, &holders, &links, link);

		counts[role]++;
		result |= role == NO_ROLE		? shield(link) :
			  protect(settings, link, role) ?:
							  check_hazards(&links, link, role);
	}
	endpoint.is_new = false;
	for (u32 i = 0; !config->summary.is_delegate && i < holders.count; i++)
		if (!link_by_name(&links, holders.names[i]) && strcmp(holders.names[i], "lo"))
			result = fail("%s is not Ethernet, so only the module can protect it", holders.names[i]);
	free(links.all);
	if (config->summary.is_delegate && (!counts[INSIDE] || !counts[OUTSIDE]))
		return fail("no interface has the name of this delegate's %s port",
			    counts[INSIDE] ? "outside" : "inside");
	return result;
}

void ports_release_all(void)
{
	struct links links;

	if (!list_links(&links)) {
		for_each_link(link, &links)
			hook_detach(link->index);
		free(links.all);
	}
	memset(endpoint.state->ports, 0, sizeof(endpoint.state->ports));
	veth_remove();
}
