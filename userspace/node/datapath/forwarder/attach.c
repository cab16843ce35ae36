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

/* Larger frames may not fit in one of the driver's buffers. */
enum { LARGEST_PLAIN_MTU = 3000 };

/* Only if `old` is still there, and in its mode. A `new` of -1 detaches. Returns 0 or a negative errno. */
static int replace(const struct link *link, int old, int new)
{
	LIBBPF_OPTS(bpf_xdp_attach_opts, options, .old_prog_fd = old);
	u32 mode = link->attached == XDP_ATTACHED_SKB ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;

	return bpf_xdp_attach(link->index, new, mode | XDP_FLAGS_REPLACE, &options);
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
		/* An earlier hopperd may have died in move_to_generic(). */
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

/* Drivers differ in the MTU from which they ask for xdp.frags, so that is tried before generic mode. */
static int attach_first(const struct attachments *attachments, const struct link *link)
{
	enum program fitting = link->mtu > LARGEST_PLAIN_MTU ? PROGRAM_FRAGS : PROGRAM_PLAIN;
	const u32 vacant = XDP_FLAGS_UPDATE_IF_NOEXIST;
	int error = -1;
	bool native;

	for (enum program program = fitting; error && program < PROGRAMS; program++)
		error = bpf_xdp_attach(link->index, attachments->programs[program], vacant | XDP_FLAGS_DRV_MODE, NULL);
	native = !error;
	if (error)
		error = bpf_xdp_attach(link->index, attachments->programs[fitting], vacant | XDP_FLAGS_SKB_MODE, NULL);
	if (!error)
		warnx("attached to %s in %s mode", link->name, native ? "native" : "generic");
	return error;
}

/* The kernel cannot swap a native program for a generic one, so the port is closed while it has neither. */
static int move_to_generic(const struct attachments *attachments, const struct link *link, int present)
{
	int error;

	if (gate_block(link->index))
		return -errno;
	error = replace(link, present, -1);
	if (!error) {
		error = attach_first(attachments, link);
		if (error)
			return error;
	}
	gate_unblock(link->index);
	return error;
}

static int enlarge(const struct attachments *attachments, const struct link *link, int present)
{
	int error = replace(link, present, attachments->programs[PROGRAM_FRAGS]);

	if (!error)
		warnx("changed to xdp.frags on %s, for its MTU of %u", link->name, link->mtu);
	return error && link->attached == XDP_ATTACHED_DRV ? move_to_generic(attachments, link, present) : error;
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

/* We take back a place that was ours, but never one that another program had first. */
static int take_place(const struct attachments *attachments, const struct link *link, bool was_ours)
{
	u32 mode = link->attached == XDP_ATTACHED_SKB ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
	bool is_vacant = link->attached == XDP_ATTACHED_NONE;
	int error = is_vacant ? 0 : bpf_xdp_detach(link->index, mode, NULL);

	error = error ?: attach_first(attachments, link);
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
static void protect(const struct attachments *attachments, const struct link *link, char *problem)
{
	int present = program_on(attachments, link), error = 0;
	const char *offload = offloads_turn_off(link->name);
	bool was_ours = xdp_place_was_ours(link->index);

	if (present >= 0 && !was_ours)
		xdp_note_place(link->index, true);
	if (link->attached == XDP_ATTACHED_NONE || (present < 0 && was_ours && !has_verifier(link))) {
		error = take_place(attachments, link, was_ours);
	} else if (present == attachments->programs[PROGRAM_PLAIN] && link->mtu > LARGEST_PLAIN_MTU) {
		error = enlarge(attachments, link, present);
	} else if (present < 0 && !problem[0]) {
		snprintf(problem, FAILURE_SIZE, "%s has an XDP program that hopperd did not attach, and is left alone",
			 link->name);
	}
	if (error && error != -ENODEV && !problem[0])
		snprintf(problem, FAILURE_SIZE, "cannot attach to %s: %s", link->name, strerror(-error));
	if (offload && !problem[0])
		snprintf(problem, FAILURE_SIZE, "cannot turn %s off on %s, so frames change before they are checked",
			 offload, link->name);
}

static bool was_asked_for(const struct attachments *attachments, const struct link *link)
{
	for (u32 i = 0; i < attachments->count; i++)
		if (attachments->ours[i] == link->index)
			return true;
	return false;
}

static void release(const struct attachments *attachments, const struct link *link)
{
	int present = program_on(attachments, link), error;

	xdp_note_place(link->index, false);
	if (present < 0)
		return;
	error = replace(link, present, -1);
	if (error)
		warnx("cannot detach from %s: %s", link->name, strerror(-error));
	else
		warnx("detached from %s", link->name);
}

void attach_sync(struct attachments *attachments, bool forwards, struct hopper_records settings)
{
	char problem[FAILURE_SIZE] = "";
	struct links links;
	u32 *ours, count = 0;
	enum cover *plan;

	if (!attachments->ids[PROGRAM_PLAIN] || list_links(&links))
		return;
	plan = coverage_plan(&links, settings);
	ours = grow(NULL, links.count, sizeof(*ours));
	for_each_link(link, &links) {
		enum cover cover = plan[link - links.all];

		if (forwards && cover == COVER_CHECKED) {
			protect(attachments, link, problem);
			ours[count++] = link->index;
		} else if (cover == COVER_FORBIDDEN || was_asked_for(attachments, link)) {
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

	objects_find(path, "hopper.bpf.o");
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
