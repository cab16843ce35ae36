// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/libbpf.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/port_filter.h"
#include "base/rtnl.h"
#include "datapath/forwarder/attach.h"
#include "datapath/forwarder/coverage.h"
#include "datapath/forwarder/offloads.h"
#include "datapath/forwarder/xdp.h"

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
		port_filter_unblock(link->index);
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

	if (port_filter_block(link->index))
		return -errno;
	error = replace(link, present, -1);
	if (!error) {
		error = attach_first(attachments, link);
		if (error)
			return error;
	}
	port_filter_unblock(link->index);
	return error;
}

static int enlarge(const struct attachments *attachments, const struct link *link, int present)
{
	int error = replace(link, present, attachments->programs[PROGRAM_FRAGS]);

	if (!error)
		warnx("changed to xdp.frags on %s, for its MTU of %u", link->name, link->mtu);
	return error && link->attached == XDP_ATTACHED_DRV ? move_to_generic(attachments, link, present) : error;
}

/* Writes the reason into `problem` if it fails. */
static void protect(const struct attachments *attachments, const struct link *link, char *problem)
{
	int present = program_on(attachments, link), error = 0;
	const char *offload = offloads_turn_off(link->name);

	if (link->attached == XDP_ATTACHED_NONE) {
		error = attach_first(attachments, link);
		if (!error)
			port_filter_unblock(link->index);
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
	if (forwards && !problem[0])
		coverage_find_hole(&links, plan, problem);
	free(plan);
	if (problem[0] && strcmp(problem, attachments->problem))
		warnx("%s", problem);
	strcpy(attachments->problem, problem);
	free(attachments->ours);
	attachments->ours = ours;
	attachments->count = count;
	free(links.all);
}
