// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The interfaces: which of them carry tagged packets, and what would stop those. */
#include <bpf/bpf.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <linux/if_link.h>
#include <stdlib.h>
#include <unistd.h>

#include "endpoint.h"
#include "datapath/bpf/objects.h"
#include "datapath/forwarder/coverage.h"
#include "datapath/forwarder/offloads.h"
#include "datapath/neighbours.h"
#include "hopperctl/doctor/doctor.h"
#include "links/gate.h"

enum { DEFAULT_MTU = 1500, MAX_DEPTH = 8 };

/* Containers and virtual machines bring NAT and drop rules of their own, which are no fault. */
static bool is_for_guests(const struct link *link)
{
	return link &&
	       !fnmatch("@(docker|br-????????????|virbr|podman|cni|lx[cd]br|incusbr)*", link->name, FNM_EXTMATCH);
}

static u8 own_use(const struct exam *exam, const struct interface_names *holders, const struct link *link)
{
	const struct node *node = &exam->node;
	u8 use = interface_is_among(holders, link->name) ? USE_OUTSIDE : 0;

	for (u32 i = 0; i < node->xdp.interface_count; i++)
		if (!strcmp(node->xdp.interfaces[i].name, link->name))
			use |= USE_VERIFIED;
	for (int i = 0; node->host.ports && i < HOPPER_MAX_PORTS; i++)
		if (node->host.ports[i].ifindex == link->index)
			use |= node->host.ports[i].outside ? USE_OUTSIDE : USE_INSIDE;
	if (!exam->summary && link->flags & IFF_UP && !is_for_guests(link) &&
	    !is_for_guests(link_by_index(&exam->links, link->master)))
		use |= USE_POSSIBLE;
	return use;
}

/* Null unless this is a forwarder whose bundle is at hand. */
static enum cover *plan_of(const struct exam *exam)
{
	return exam->node.forwards && exam->stored.file.len ?
		       coverage_plan(&exam->links, exam->stored.bundle.settings) :
		       NULL;
}

void survey_links(struct exam *exam)
{
	const u8 forwarding = USE_VERIFIED | USE_PLANNED | USE_ABOVE;
	const struct links *links = &exam->links;
	struct interface_names holders = {};
	enum cover *plan = plan_of(exam);

	host_interfaces(&exam->node.host, exam->stored.bundle.settings, &holders);
	exam->uses = grow(NULL, links->count, sizeof(*exam->uses));
	for (u32 i = 0; i < links->count; i++)
		exam->uses[i] =
			own_use(exam, &holders, &links->all[i]) | (plan && plan[i] == COVER_CHECKED ? USE_PLANNED : 0);
	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		for_each_link(link, links) {
			const struct link *master = link_by_index(links, link->master);

			if (master && !is_for_guests(master) && use_of(exam, link) & forwarding)
				exam->uses[master - links->all] |= USE_ABOVE;
			if (!link->is_port && use_of(exam, link_by_index(links, link->lower)) & forwarding)
				exam->uses[link - links->all] |= USE_ABOVE;
		}
	}
	free(plan);
}

static const char *names_of(const struct exam *exam, u8 use)
{
	const char *names = NULL;

	for_each_link(link, &exam->links)
		if (use_of(exam, link) & use)
			names = names ? text_of("%s, %s", names, link->name) : text_of("%s", link->name);
	return names;
}

static void tell_faults(struct exam *exam, const struct faults *faults)
{
	for (const struct fault *fault = faults->all; fault < faults->all + faults->count; fault++)
		finding(exam, PROBLEM, fault->fix[0] ? fault->fix : NULL, "%s", fault->text);
}

/* A named interface that is not there may be a slip of the pen, which leaves the real one open. */
static void check_named(struct exam *exam)
{
	struct hopper_records settings = exam->stored.bundle.settings;
	const struct interface_names *protected = &exam->survey.protected;
	const u8 *record;

	while ((record = hopper_records_next(&settings, HOPPER_RECORD_PROTECTED))) {
		const char *pattern = text_of("%.*s", (int)hopper_record_len(record), record);
		bool is_there = false;

		for (u32 i = 0; i < protected->count; i++)
			is_there |= !fnmatch(pattern, protected->names[i], 0);
		for_each_link(link, &exam->links)
			is_there |= !fnmatch(pattern, link->name, 0);
		if (!is_there)
			finding(exam, WARNING, "correct this host's 'interfaces' in the policy",
				"the policy names the interface %s, and this machine has none of that name", pattern);
	}
}

static void check_unshielded(struct exam *exam)
{
	struct ifaddrs *all;

	if (exam->node.host.backend != &bpf_backend || !exam->node.host.summary.address_count || getifaddrs(&all))
		return;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if ((!one->ifa_addr || one->ifa_addr->sa_family == AF_PACKET) &&
		    (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP && !link_by_name(&exam->links, one->ifa_name))
			finding(exam, WARNING, "use the module, or a firewall on that interface",
				"%s is not Ethernet, so BPF cannot keep untagged packets for this host's addresses out there",
				one->ifa_name);
	freeifaddrs(all);
}

void check_interfaces(struct exam *exam)
{
	const char *verified = names_of(exam, USE_VERIFIED), *outside = names_of(exam, USE_OUTSIDE);
	const struct interface_names *protected = &exam->survey.protected;

	tell_faults(exam, &exam->survey.faults);
	for_each_link(link, &exam->links)
		if ((use_of(exam, link) & (USE_PLANNED | USE_VERIFIED)) == USE_PLANNED && !(link->flags & IFF_UP))
			finding(exam, WARNING, START_DAEMON,
				"%s is down and has no verifier, so it would come up unchecked", link->name);
	check_named(exam);
	check_unshielded(exam);
	if (!nothing_found(exam))
		return;
	if (verified)
		finding(exam, OK, NULL, "the verifier is on %s", verified);
	if (protected->count)
		finding(exam, OK, NULL, "packets are tagged and checked on %s", outside ?: protected->names[0]);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "none is protected yet");
}

void check_neighbours(struct exam *exam)
{
	struct faults faults = {};

	failure_forget();
	if (exam->summary && neighbours_survey(exam->stored.bundle.settings, &faults))
		finding(exam, WARNING, NULL, "%s", failure_cause());
	tell_faults(exam, &faults);
	free(faults.all);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "no entry that the bundle asks for is missing");
}

static const char *program_name(u32 id)
{
	int program = bpf_prog_get_fd_by_id(id);
	struct bpf_prog_info info = {};
	u32 len = sizeof(info);

	if (program >= 0) {
		bpf_obj_get_info_by_fd(program, &info, &len);
		close(program);
	}
	return text_of("%s", info.name[0] ? info.name : "unnamed");
}

void check_xdp(struct exam *exam)
{
	for_each_link(link, &exam->links) {
		u8 use = use_of(exam, link);
		const char *fix, *name;

		if (link->attached == XDP_ATTACHED_NONE || use & USE_VERIFIED || !(use & USE_TAGGED))
			continue;
		name = program_name(link->program_id);
		fix = text_of("ip link set dev %s %s off", link->name,
			      link->attached == XDP_ATTACHED_SKB ? "xdpgeneric" :
			      link->attached == XDP_ATTACHED_DRV ? "xdpdrv" :
								   "xdpoffload");
		if (use & (USE_PLANNED | USE_POSSIBLE))
			finding(exam, use & USE_PLANNED ? PROBLEM : WARNING, fix,
				"%s has another XDP program (%s), so the verifier cannot be attached", link->name,
				name);
		else
			finding(exam, WARNING, fix, "%s has another XDP program (%s), which must pass IP protocol %d",
				link->name, name, HOPPER_IP_PROTOCOL);
	}
	if (nothing_found(exam))
		finding(exam, OK, NULL, "no other XDP program is in the way");
}

/* hopperd leaves it on where it must, and then needs its filter only to enforce. */
static bool may_strip(const struct exam *exam, const struct link *link, enum offload offload)
{
	struct card card = card_of(link);

	if (exam->node.forwarder.transit_stage == HOPPER_ENFORCE)
		return gate_limits_vlans(link->index);
	return offload_restarts(link, &card, offload) || offload_is_fixed(link->name, offload);
}

/* A delegate's programs run after the stack's own merging, and cut such packets up again. Only LRO is beyond them. */
static bool offload_matters(const struct exam *exam, const struct link *link, enum offload offload)
{
	u8 use = use_of(exam, link);

	if (use & (USE_VERIFIED | USE_PLANNED))
		return offload_merges(offload) || !may_strip(exam, link, offload);
	return exam->node.host.summary.is_delegate && use & (USE_INSIDE | USE_OUTSIDE) && offload == OFFLOAD_LRO;
}

void check_offloads(struct exam *exam)
{
	for_each_link(link, &exam->links) {
		const char *names = "", *settings = "";
		bool merges = false, restarts = false, is_fixed = false;

		for (int offload = 0; offload < OFFLOADS; offload++) {
			struct card card;

			if (!offload_is_on(link->name, offload) || !offload_matters(exam, link, offload))
				continue;
			card = card_of(link);
			names = text_of("%s%s%s", names, names[0] ? ", " : "", offload_names[offload]);
			settings = text_of("%s %s off", settings, offload_names[offload]);
			merges |= offload_merges(offload);
			restarts |= offload_restarts(link, &card, offload);
			is_fixed |= offload_is_fixed(link->name, offload);
		}
		if (names[0])
			finding(exam, merges ? PROBLEM : WARNING,
				is_fixed && !merges ? START_DAEMON : text_of("ethtool -K %s%s", link->name, settings),
				"%s %s before they are checked (%s)%s", link->name,
				merges ? "merges frames" : "takes VLAN tags off frames", names,
				restarts ? "; turning that off restarts the port" : "");
	}
	if (nothing_found(exam))
		finding(exam, OK, NULL, "none is in the way");
}

void check_mtu(struct exam *exam)
{
	u32 needed = exam->summary ? exam->summary->mtu : DEFAULT_MTU;
	u64 too_big = exam->counters[HOPPER_TOO_BIG] + exam->would_drop[HOPPER_TOO_BIG];

	for_each_link(link, &exam->links)
		if (use_of(exam, link) & USE_TAGGED && link->mtu < needed)
			finding(exam, exam->summary && link->flags & IFF_UP ? PROBLEM : WARNING,
				text_of("ip link set dev %s mtu %u", link->name, needed),
				"%s has an MTU of %u, and %s is %u, so large tagged packets are lost; "
				"if the link can take no more, lower 'mtu' in the policy",
				link->name, link->mtu, exam->summary ? "the domain's" : "a domain's default", needed);
	if (too_big)
		finding(exam, WARNING, "hopperctl drops",
			"%" PRIu64 " packets were too_big: a route's MTU is too low, or an Ethernet-mode frame "
			"has no room for its tag",
			too_big);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "each interface takes tagged packets of %u bytes", needed);
}
