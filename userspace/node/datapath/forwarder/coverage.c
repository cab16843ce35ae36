// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>

#include "base/failure.h"
#include "datapath/forwarder/coverage.h"
#include "links/tunnel.h"

/* The kernel's limit is 8. A listing that a change has disturbed may have a loop. */
enum { MAX_DEPTH = 10 };

static bool is_bond(const struct link *link)
{
	return link_is(link, "bond") || link_is(link, "team");
}

static bool has_ports(const struct link *link)
{
	return is_bond(link) || link_is(link, "bridge");
}

/* One whose lower interface is in another namespace is, for us, where frames enter. */
static bool is_stacked(const struct link *link)
{
	return link->lower && (link_is(link, "vlan") || link_is(link, "macvlan") || link_is(link, "ipvlan"));
}

static bool is_right_below(const struct link *link, const struct link *upper)
{
	return has_ports(upper) ? link->master == upper->index : is_stacked(upper) && upper->lower == link->index;
}

/* Whether frames enter the machine at `port` on their way to `link`. */
static bool feeds(const struct links *links, const struct link *port, const struct link *link, int depth)
{
	if (!has_ports(link) && !is_stacked(link))
		return port == link;
	for_each_link(below, links)
		if (depth < MAX_DEPTH && is_right_below(below, link) && feeds(links, port, below, depth + 1))
			return true;
	return false;
}

static void mark(const struct links *links, enum cover *plan, const struct link *link, enum cover cover, int depth)
{
	if (!has_ports(link) && !is_stacked(link)) {
		plan[link - links->all] = cover;
		return;
	}
	for_each_link(below, links)
		if (depth < MAX_DEPTH && is_right_below(below, link))
			mark(links, plan, below, cover, depth + 1);
}

/* Frames on a DSA conduit carry the switch's own header, and are checked on the switch's ports. */
static bool is_conduit(const struct links *links, const struct link *link)
{
	for_each_link(port, links)
		if (port->lower == link->index && link_is(port, "dsa"))
			return true;
	return false;
}

/* Frames that arrive on these rightly have no tag. */
static bool carries_no_tags(const struct links *links, const struct link *link, struct hopper_records settings)
{
	return is_tunnel(link) || !strcmp(link->name, "hopper0") || !strcmp(link->name, "hopper1") ||
	       link_is_named(link, settings, HOPPER_RECORD_INSIDE) || is_conduit(links, link);
}

enum cover *coverage_plan(const struct links *links, struct hopper_records settings)
{
	enum cover *plan = memset(grow(NULL, links->count, sizeof(*plan)), 0, links->count * sizeof(*plan));
	struct hopper_records rest = settings;
	bool has_patterns = hopper_records_next(&rest, HOPPER_RECORD_INTERFACE);

	for_each_link(link, links)
		if (has_patterns ? link_is_named(link, settings, HOPPER_RECORD_INTERFACE) : link->is_port)
			mark(links, plan, link, COVER_CHECKED, 0);
	/* The other end of a bond chooses the cable. */
	for_each_link(bond, links) {
		if (!is_bond(bond))
			continue;
		for_each_link(port, links)
			if (plan[port - links->all] == COVER_CHECKED && feeds(links, port, bond, 0))
				mark(links, plan, bond, COVER_CHECKED, 0);
	}
	for_each_link(link, links)
		if (carries_no_tags(links, link, settings))
			mark(links, plan, link, COVER_FORBIDDEN, 0);
	for_each_link(link, links)
		if (is_on_tunnel(links, link))
			plan[link - links->all] = COVER_CHECKED;
	return plan;
}

static bool find_hole_in(const struct links *links, const enum cover *plan, const struct link *bridge, char *problem)
{
	const struct link *checked = NULL, *unchecked = NULL, *switched = NULL;
	u32 switch_ports = 0;

	for_each_link(port, links) {
		enum cover cover = plan[port - links->all];

		if (!feeds(links, port, bridge, 0))
			continue;
		switch_ports += port->has_switch_id;
		if (cover == COVER_NONE)
			unchecked = port;
		if (cover == COVER_CHECKED)
			checked = port;
		if (cover == COVER_CHECKED && port->has_switch_id)
			switched = port;
	}
	if (switched && switch_ports > 1)
		return snprintf(problem, FAILURE_SIZE,
				"cannot protect %s: its switch chip forwards within the bridge %s, past the verifier",
				switched->name, bridge->name);
	return checked && unchecked &&
	       snprintf(problem, FAILURE_SIZE, "the bridge %s is checked at %s, but frames enter it unchecked at %s",
			bridge->name, checked->name, unchecked->name);
}

void coverage_find_hole(const struct links *links, const enum cover *plan, char *problem)
{
	for_each_link(link, links)
		if (link_is(link, "bridge") && find_hole_in(links, plan, link, problem))
			return;
}
