// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/libbpf.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/rtnl.h"
#include "datapath/forwarder/attach.h"
#include "datapath/forwarder/coverage.h"
#include "datapath/forwarder/offloads.h"
#include "datapath/forwarder/xdp.h"
#include "links/gate.h"

/* One interface, in one round. */
struct port {
	const struct link *link;
	const struct card *card;
	struct needs needs;
	enum mode wish;
	bool is_settled; /* a change to the wished mode can lose packets, and so is tried only in the first round */
	bool enforces;
};

static u32 flag_of(enum mode mode)
{
	return mode == MODE_GENERIC ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
}

/* Only if `old` is still there, and in its mode. A `new` of -1 detaches. Returns 0 or a negative errno. */
static int replace(const struct link *link, int old, int new)
{
	LIBBPF_OPTS(bpf_xdp_attach_opts, options, .old_prog_fd = old);

	return bpf_xdp_attach(link->index, new, flag_of(mode_of(link)) | XDP_FLAGS_REPLACE, &options);
}

int attach_upgrade(const struct attachments *attachments)
{
	struct links links;
	int result = 0;

	if (list_links(&links))
		return -1;
	for_each_link(link, &links) {
		bool frags;
		int old = link->program_id ? xdp_open_program(link->program_id, &frags) : -1, error;

		if (old < 0)
			continue;
		error = replace(link, old, attachments->programs[frags ? PROGRAM_FRAGS : PROGRAM_PLAIN]);
		if (error && error != -ENODEV)
			result = fail("cannot replace the verifier on %s: %s", link->name, strerror(-error));
		else if (!error)
			warnx("replaced the verifier on %s", link->name);
		/* An earlier hopperd may have died in change_mode(). */
		gate_unblock(link->index);
		close(old);
	}
	free(links.all);
	return result;
}

/* Our program on the link, or -1. */
static int program_on(const struct attachments *attachments, const struct link *link)
{
	for (int i = 0; i < PROGRAMS; i++)
		if (link->program_id == attachments->ids[i])
			return attachments->programs[i];
	return -1;
}

/* Drivers differ in the MTU from which they ask for xdp.frags, so that is tried if the plain form is refused. */
static int put(const struct attachments *attachments, const struct port *port, enum mode mode, u32 flags)
{
	enum program program = mode_needs_frags(mode, port->card, port->needs) ? PROGRAM_FRAGS : PROGRAM_PLAIN;
	int error = -1;

	for (; error && program < PROGRAMS; program++)
		error = bpf_xdp_attach(port->link->index, attachments->programs[program], flags | flag_of(mode), NULL);
	return error;
}

static int attach_first(const struct attachments *attachments, const struct port *port, struct choice choice)
{
	int error = put(attachments, port, choice.mode, XDP_FLAGS_UPDATE_IF_NOEXIST);

	if (error && choice.mode == MODE_NATIVE) {
		choice = (struct choice){ MODE_GENERIC, "the driver refuses native mode" };
		error = put(attachments, port, choice.mode, XDP_FLAGS_UPDATE_IF_NOEXIST);
	}
	if (!error)
		warnx("attached to %s in %s mode%s%s", port->link->name, mode_names[choice.mode],
		      choice.reason ? ", since " : "", choice.reason ?: "");
	return error;
}

/* The kernel cannot swap a native program for a generic one, so the port is closed while it has neither. */
static int change_mode(const struct attachments *attachments, const struct port *port, int present,
		       struct choice choice)
{
	int error;

	/* A port that is down takes no frames, and its kernel may lack the filter. */
	if (gate_block(port->link->index) && port->link->flags & IFF_UP)
		return -errno;
	error = replace(port->link, present, -1);
	if (!error) {
		error = attach_first(attachments, port, choice);
		if (error)
			return error;
	}
	gate_unblock(port->link->index);
	return error;
}

static int enlarge(const struct attachments *attachments, const struct port *port, int present)
{
	const struct link *link = port->link;
	bool is_native = mode_of(link) == MODE_NATIVE, is_urgent = link->mtu > LARGEST_PLAIN_MTU;
	int error;

	/* Without frags in the driver, the other form gains nothing until the frames are there. */
	if (is_native && !port->card->has_frags && !is_urgent)
		return 0;
	error = replace(link, present, attachments->programs[PROGRAM_FRAGS]);
	if (!error)
		warnx("changed to xdp.frags on %s, for an MTU of %u", link->name, port->needs.mtu);
	if (error && is_native && is_urgent)
		return change_mode(attachments, port, present,
				   (struct choice){ MODE_GENERIC, "native mode refuses its MTU" });
	return error;
}

/* For a port that has our program. */
static int adjust(const struct attachments *attachments, const struct port *port, int present)
{
	const struct link *link = port->link;
	enum mode mode = mode_review(link, port->card, port->needs, port->wish);

	if (mode != mode_of(link) && (port->wish == MODE_AUTO || !port->is_settled))
		return change_mode(attachments, port, present, mode_choose(link, port->card, port->needs, port->wish));
	if (present == attachments->programs[PROGRAM_PLAIN] && mode_needs_frags(mode_of(link), port->card, port->needs))
		return enlarge(attachments, port, present);
	return 0;
}

static bool has_verifier(const struct link *link)
{
	bool frags;
	int program = link->program_id ? xdp_open_program(link->program_id, &frags) : -1;

	/* If we cannot tell, it is better left alone. */
	if (program < 0)
		return link->program_id && errno == ECHILD;
	close(program);
	return true;
}

/* In the same mode it takes the other program's place at one instant, which spares most drivers two restarts. */
static int evict(const struct attachments *attachments, const struct port *port, struct choice choice)
{
	const struct link *link = port->link;

	if (choice.mode == mode_of(link) && !put(attachments, port, choice.mode, 0))
		return 0;
	return bpf_xdp_detach(link->index, flag_of(mode_of(link)), NULL) ?: attach_first(attachments, port, choice);
}

/* We take back a place that was ours, but never one that another program had first. */
static int take_place(const struct attachments *attachments, const struct port *port, bool was_ours)
{
	const struct link *link = port->link;
	struct choice choice = mode_choose(link, port->card, port->needs, port->wish);
	bool is_vacant = link->attached == XDP_ATTACHED_NONE;
	int error = (is_vacant ? attach_first : evict)(attachments, port, choice);

	if (error)
		return error;
	gate_unblock(link->index);
	xdp_note_place(link->index, true);
	if (was_ours)
		repair_tell(link->index, "the verifier on %s had been %s", link->name,
			    is_vacant ? "removed" : "replaced by another program");
	return 0;
}

/* Writes the reason into `problem` if it fails. */
static void protect(const struct attachments *attachments, const struct port *port, char *problem)
{
	const struct link *link = port->link;
	int present = program_on(attachments, link), error = 0;
	/* First, since some drivers refuse native mode while they merge frames. */
	const char *offload = offloads_stop_merging(link), *stripping = NULL;
	bool was_ours = xdp_place_was_ours(link->index);

	if (present >= 0 && !was_ours)
		xdp_note_place(link->index, true);
	if (link->attached == XDP_ATTACHED_NONE || (present < 0 && was_ours && !has_verifier(link))) {
		error = take_place(attachments, port, was_ours);
	} else if (present >= 0) {
		error = adjust(attachments, port, present);
	} else if (!problem[0]) {
		snprintf(problem, FAILURE_SIZE, "%s has an XDP program that hopperd did not attach, and is left alone",
			 link->name);
	}
	/* Its filter would open a port that a failed change of mode has left closed. */
	if (!error || !gate_blocks(link->index))
		stripping = offloads_stop_stripping(link, port->card, port->enforces);
	if (error && error != -ENODEV && !problem[0])
		snprintf(problem, FAILURE_SIZE, "cannot attach to %s: %s", link->name, strerror(-error));
	if ((offload || stripping) && !problem[0])
		snprintf(problem, FAILURE_SIZE, "cannot turn %s off on %s, so frames change before they are checked",
			 offload ?: stripping, link->name);
	if (present >= 0 && port->is_settled && port->wish == MODE_NATIVE && mode_of(link) != MODE_NATIVE &&
	    link->is_port && !problem[0])
		snprintf(problem, FAILURE_SIZE, "%s is in generic mode, since %s refuses the native mode of --xdp",
			 link->name, port->card->driver);
}

/* Null if the last round did not have it. */
static const struct asked_port *find_asked(const struct attachments *attachments, const struct link *link)
{
	for (u32 i = 0; i < attachments->count; i++)
		if (attachments->ours[i].index == link->index)
			return &attachments->ours[i];
	return NULL;
}

static void release(const struct attachments *attachments, const struct link *link)
{
	int present = program_on(attachments, link), error;

	/* A failed change of mode has left it closed. */
	if (present < 0 && xdp_place_was_ours(link->index))
		gate_unblock(link->index);
	xdp_note_place(link->index, false);
	if (present < 0)
		return;
	gate_unlimit_vlans(link->index);
	error = replace(link, present, -1);
	if (error)
		warnx("cannot detach from %s: %s", link->name, strerror(-error));
	else
		warnx("detached from %s", link->name);
}

void attach_sync(struct attachments *attachments, const struct wishes *wishes, const struct hopper_summary *summary,
		 struct hopper_records settings)
{
	char problem[FAILURE_SIZE] = "";
	struct asked_port *ours;
	struct links links;
	enum cover *plan;
	u32 count = 0;

	if (!attachments->ids[PROGRAM_PLAIN] || list_links(&links))
		return;
	plan = coverage_plan(&links, settings);
	ours = grow(NULL, links.count, sizeof(*ours));
	for_each_link(link, &links) {
		const struct asked_port *before = find_asked(attachments, link);
		enum cover cover = plan[link - links.all];

		if (hopper_is_forwarder(summary) && cover == COVER_CHECKED) {
			struct port port = { .link = link,
					     .card = &ours[count].card,
					     .needs = needs_of(link, summary, settings),
					     .wish = wish_for(wishes, link),
					     .is_settled = before,
					     .enforces = summary->transit_stage == HOPPER_ENFORCE };

			ours[count++] = before ? *before : (struct asked_port){ link->index, card_of(link) };
			protect(attachments, &port, problem);
		} else if (cover == COVER_FORBIDDEN || before) {
			release(attachments, link);
		}
	}
	free(plan);
	strcpy(attachments->problem, problem);
	free(attachments->ours);
	attachments->ours = ours;
	attachments->count = count;
	free(links.all);
}

static void add_bare_port(const struct link *link, struct faults *faults)
{
	char path[PATH_MAX], plain[PATH_MAX], fix[2 * PATH_MAX];

	objects_choose(path, "hopper");
	snprintf(fix, sizeof(fix), "ip link set dev %s xdp obj %s sec xdp%s", link->name, realpath(path, plain) ?: path,
		 link->mtu > LARGEST_PLAIN_MTU ? ".frags" : "");
	fault_add(faults, FAULT_OPEN, fix,
		  "%s has no verifier, so what enters there is not checked; if that is meant, leave it out of this "
		  "forwarder's 'interfaces' in the policy",
		  link->name);
}

void attach_survey(const struct links *links, struct hopper_records settings, struct faults *faults)
{
	enum cover *plan = settings.next ? coverage_plan(links, settings) : NULL;
	u32 before = faults->count, verified = 0;
	char hole[FAILURE_SIZE] = "";

	for_each_link(link, links) {
		if (has_verifier(link))
			verified++;
		else if (plan && plan[link - links->all] == COVER_CHECKED && link->flags & IFF_UP)
			add_bare_port(link, faults);
	}
	if (plan)
		coverage_find_hole(links, plan, hole);
	if (hole[0])
		fault_add(faults, FAULT_OPEN, NULL, "%s", hole);
	if (!verified && faults->count == before)
		fault_add(faults, FAULT_UNPLACED, "correct this forwarder's 'interfaces' in the policy",
			  "the verifier is on no interface, so nothing is checked");
	free(plan);
}
