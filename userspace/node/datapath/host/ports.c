// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "datapath/host/hooks.h"
#include "datapath/host/ports.h"
#include "datapath/host/port_roles.h"
#include "datapath/host/veth.h"

/* An obstacle at egress takes the ingress hook along when it goes. */
#define for_each_direction(direction) for (int direction = EGRESS; direction >= INGRESS; direction--)

static const char *const direction_names[] = { "ingress", "egress" };

/* The hooks that the last pass left in place, each as twice its interface's index, plus its direction. */
static struct places {
	u32 *all;
	u32 count;
} held;

static u32 *find_held(u32 ifindex, enum direction direction)
{
	for (u32 i = 0; i < held.count; i++)
		if (held.all[i] == 2 * ifindex + direction)
			return &held.all[i];
	return NULL;
}

static void describe_devices(struct hopper_port *port, struct hopper_records settings)
{
	const struct hopper_device *device;
	u8 stage = HOPPER_ENFORCE;
	bool tied = false, used = false, has_network = false;

	while ((device = (const void *)hopper_records_next(&settings, HOPPER_RECORD_DEVICE))) {
		if (device->port[0] && strcmp(device->port, port->name.text))
			continue;
		used = true;
		tied |= device->port[0];
		has_network |= device->port[0] && hopper_free_bits_of(device, sizeof(*device));
		stage = MAX(stage, device->stage);
	}
	/* A network's router, or a client that has no address yet, is no false claim. */
	port->tied = tied && !has_network;
	port->stage = used ? stage : endpoint_config()->laxest;
}

static int take_place(struct hopper_records settings, const struct link *link, enum role role)
{
	struct hopper_port *port = port_place(link->index) ?: port_place(0);

	if (!port)
		return fail("cannot protect %s: an endpoint has at most %d ports", link->name, HOPPER_MAX_PORTS);
	port->has_guests &= port->ifindex == link->index;
	port->mtu = link->mtu;
	memcpy(port->name.text, link->name, sizeof(port->name.text));
	describe_devices(port, settings);
	port->outside = role == OUTSIDE;
	__atomic_store_n(&port->ifindex, link->index, __ATOMIC_RELEASE);
	return 0;
}

static int read_hook(struct hook *hook, const struct link *link, enum role role, enum direction direction)
{
	if (!hook_read(hook, link->index, direction, role_programs[role][direction]))
		return 0;
	if (errno == ECHILD)
		return fail(
			"cannot tell our programs from others, since hopperd's second process has ended: restart it");
	/* It has gone since we listed it. */
	return errno == ENODEV ? 1 : fail_errno("cannot read the programs on %s", link->name);
}

/* We take back a place that was ours, but never one that another program had first. */
static int attach(const struct link *link, enum role role, bool was_port, struct places *now)
{
	struct hook hook;

	for_each_direction(direction)
	{
		bool was_ours = was_port || find_held(link->index, direction);
		int result;

		if (role_programs[role][direction] == NO_PROGRAM)
			continue;
		result = read_hook(&hook, link, role, direction);
		if (result)
			return MIN(result, 0);
		if (hook.obstacle && !was_ours && role != VETH_NEAR && role != VETH_FAR)
			return -1;
		if ((hook.state != HOOK_IN_PLACE || endpoint.is_new) && hook_mend(&hook))
			return errno == ENODEV ? 0 : fail_errno("cannot attach the endpoint to %s", link->name);
		if (was_ours && hook.state >= HOOK_BEHIND)
			repair_tell(link->index, "our %s program on %s %s", direction_names[direction], link->name,
				    hook.state == HOOK_BEHIND ? "was no longer the first" : "had been removed");
		now->all = grow(now->all, now->count, sizeof(*now->all));
		now->all[now->count++] = 2 * link->index + direction;
	}
	return 0;
}

static void release_port(struct hopper_port *port)
{
	for_each_direction(direction)
	{
		u32 *place = find_held(port->ifindex, direction);

		hook_clear(port->ifindex, direction);
		if (place)
			*place = 0;
	}
	port->ifindex = 0;
}

static int sync_link(const struct roles *roles, const struct link *link, bool release, struct places *now)
{
	enum role role = role_of(roles, link);
	bool was_port = port_place(link->index);

	for_each_direction(direction) if (release && role_programs[role][direction] == NO_PROGRAM)
		hook_clear(link->index, direction);
	if (is_port(role) && take_place(roles->settings, link, role))
		return -1;
	if (!attach(link, role, was_port, now))
		return 0;
	/* With one program of the two, it would be cut off and still open. */
	if (is_port(role) && !was_port)
		release_port(port_place(link->index));
	return -1;
}

static int sync_veth(struct roles *roles)
{
	struct hopper_endpoint *state = endpoint.state;
	const char *flaw = veth_flaw(&roles->links, state->veth_in, state->veth_out);
	bool was_ours = state->veth_in;

	if (!flaw)
		return 0;
	if (veth_prepare(&roles->links, &state->veth_in, &state->veth_out))
		return -1;
	if (was_ours)
		repair_tell(state->veth_in, "the veth pair " VETH_IN " %s", flaw);
	free(roles->links.all);
	if (!list_links(&roles->links))
		return 0;
	roles->links = (struct links){};
	return -1;
}

static int sync_all(struct roles *roles, bool release)
{
	struct places now = {};
	int result = 0;

	for (struct hopper_port *port = endpoint.state->ports; port < endpoint.state->ports + HOPPER_MAX_PORTS;
	     port++) {
		const struct link *link = link_by_index(&roles->links, port->ifindex);

		if (!link)
			port->ifindex = 0;
		else if (release ? !roles_ask_for(roles, link) : roles_cover(roles, link))
			release_port(port);
	}
	/* The veth pair must be able to tag before any port sends a packet there. */
	for (int is_veth = 1; is_veth >= 0; is_veth--)
		for_each_link(link, &roles->links)
			if (is_veth ==
			    (link->index == endpoint.state->veth_in || link->index == endpoint.state->veth_out))
				result |= sync_link(roles, link, release, &now);
	free(held.all);
	held = now;
	endpoint.is_new = false;
	return result;
}

int ports_sync(struct hopper_records settings, bool release)
{
	struct roles roles;
	int result;

	if (!endpoint_config() || endpoint.programs[HOOK_TAG] <= 0)
		return 0;
	if (roles_read(&roles, settings))
		return -1;
	/* Without the pair the ports send nothing, but they still check. */
	result = sync_veth(&roles);
	if (roles.links.all)
		result |= sync_all(&roles, release);
	free(roles.links.all);
	return result;
}

static void add_hook_fault(const struct hook *hook, const struct link *link, enum fault_kind kind,
			   struct faults *faults)
{
	const char *direction = direction_names[hook->direction];
	char fix[sizeof(faults->all->fix)];

	if (hook->obstacle == INGRESS_QDISC) {
		snprintf(fix, sizeof(fix), "tc qdisc del dev %s ingress", link->name);
		fault_add(faults, kind, fix, "cannot protect %s: it has an ingress qdisc, so make that a clsact one",
			  link->name);
	} else if (hook->obstacle == PRIORITY_TAKEN) {
		snprintf(fix, sizeof(fix), "tc filter del dev %s %s pref 1", link->name, direction);
		fault_add(faults, kind, fix,
			  "cannot protect %s: another %s filter has priority 1, so give that a higher number",
			  link->name, direction);
	} else {
		fault_add(faults, kind, START_DAEMON, "HOPPER's %s program on %s %s, so %s", direction, link->name,
			  hook->state == HOOK_ABSENT ? "is missing" :
			  hook->state == HOOK_BEHIND ? "runs after another program" :
						       "is not the one of these keys",
			  kind == FAULT_OPEN ? "frames pass there unchecked" : "nothing is tagged");
	}
}

/* Returns whether its programs are in place. */
static bool survey_link(const struct link *link, enum role role, struct faults *faults)
{
	bool is_veth = role == VETH_NEAR || role == VETH_FAR, is_sound = true;
	struct hook hook, faulty = {};

	for (int direction = INGRESS; direction <= EGRESS; direction++) {
		int result;

		if (role_programs[role][direction] == NO_PROGRAM)
			continue;
		failure_forget();
		result = read_hook(&hook, link, role, direction);
		if (result < 0)
			fault_add(faults, FAULT_OPEN, "systemctl restart hopperd", "%s", failure_cause());
		if (result)
			return false;
		/* That program only keeps others off the hook. */
		if (hook.state == HOOK_IN_PLACE || (role == VETH_NEAR && !hook.list.count && !hook.list.is_taken))
			continue;
		/* An obstacle in one hook explains why the other is empty too. */
		if (is_sound || (hook.obstacle && !faulty.obstacle))
			faulty = hook;
		is_sound = false;
	}
	if (!is_sound)
		add_hook_fault(&faulty, link, is_veth ? FAULT_CUT : FAULT_OPEN, faults);
	return is_sound;
}

int ports_survey(struct hopper_records settings, struct interface_names *protected, struct faults *faults)
{
	struct roles roles;
	const char *flaw;

	protected->count = 0;
	if (roles_read(&roles, settings))
		return -1;
	flaw = veth_flaw(&roles.links, endpoint.state->veth_in, endpoint.state->veth_out);
	if (flaw)
		fault_add(faults, FAULT_CUT, START_DAEMON, "the veth pair " VETH_IN " %s, so packets cannot be tagged",
			  flaw);
	for_each_link(link, &roles.links) {
		enum role role = role_of(&roles, link);
		bool is_needed = is_port(role) || link->flags & IFF_UP;

		/* A delegate's guard closes the way to its devices, with or without a shield. */
		if (role == SHIELDED && !endpoint_config()->summary.address_count)
			is_needed = false;
		if (is_needed && survey_link(link, role, faults) && is_port(role))
			interface_add(protected, link->name);
	}
	roles_find_faults(&roles, faults);
	free(roles.links.all);
	return 0;
}

void ports_release_all(void)
{
	struct links links;

	if (!list_links(&links)) {
		for_each_link(link, &links)
			for_each_direction(direction) hook_clear(link->index, direction);
		free(links.all);
	}
	veth_remove(endpoint.state->veth_in);
	memset(endpoint.state->ports, 0, sizeof(endpoint.state->ports));
	endpoint.state->veth_in = endpoint.state->veth_out = 0;
}
