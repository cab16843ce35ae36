// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/if_link.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/tc.h"
#include "datapath/bpf/finder.h"
#include "datapath/forwarder/attach.h"
#include "datapath/host/ports.h"
#include "datapath/neighbours.h"
#include "datapath/relay_program.h"
#include "datapath/survey.h"
#include "links/gate.h"
#include "links/tunnel.h"

/* In l3 a packet leaves twice, if the parent is here too. In l3s one comes in by the parent's hooks alone. */
static int survey_ipvlans(struct survey *survey)
{
	struct links links;

	if (list_links(&links))
		return -1;
	for_each_link(link, &links) {
		if (link->ipvlan_mode == IPVLAN_MODE_L2 || !interface_is_among(&survey->protected, link->name))
			continue;
		if (link->lower)
			fault_add(
				&survey->faults, FAULT_CUT, "make it anew, with 'mode l2'",
				"%s is an ipvlan that routes through its parent, where our tagged packets are dropped",
				link->name);
		else if (link->ipvlan_mode == IPVLAN_MODE_L3S)
			fault_add(&survey->faults, FAULT_OPEN, "make it anew, with 'mode l2' or 'mode l3'",
				  "%s is an ipvlan in mode l3s, whose packets come in past every hook", link->name);
	}
	free(links.all);
	return 0;
}

static int survey_host(struct survey *survey, const struct host *host, struct hopper_records settings)
{
	const char *fix = "give an interface an address that 'hopperctl show' lists, or correct the policy";
	struct interface_names holders;

	if (host_interfaces(host, (struct hopper_records){}, &holders) ||
	    (host->backend == &bpf_backend ? ports_survey(settings, &survey->protected, &survey->faults) :
					     host_interfaces(host, settings, &survey->protected)) ||
	    survey_ipvlans(survey))
		return -1;
	if (survey_is_open(survey) || !host->summary.address_count)
		return 0;
	if (!survey->protected.count)
		fault_add(&survey->faults, FAULT_UNPLACED, fix,
			  "no interface holds an address of this host%s, so none is protected",
			  hopper_records_next(&settings, HOPPER_RECORD_PROTECTED) ? " or is among its 'interfaces'" :
										    "");
	else if (!holders.count)
		fault_add(&survey->faults, FAULT_UNADDRESSED, fix,
			  "no interface holds an address of this host, so it has no flows");
	return 0;
}

/* The gate is a filter, and cannot go before it. */
static bool has_foreign_tcx(u32 ifindex)
{
	struct tc_list list;

	if (tc_read(ifindex, INGRESS, &list))
		return false;
	for (u32 i = 0; i < list.count && list.all[i].by_tcx; i++) {
		int program = finder_open(list.all[i].program_id);

		if (program < 0)
			return true;
		close(program);
	}
	return false;
}

static void survey_tunnels(const struct links *links, struct faults *faults)
{
	for_each_link(link, links) {
		if (!is_tunnel(link) || !(link->flags & IFF_UP))
			continue;
		if (!gate_is_in_place(link->index))
			fault_add(faults, FAULT_OPEN, START_DAEMON,
				  "the tunnel %s lacks its filter, so frames can enter there without MACsec",
				  link->name);
		else if (has_foreign_tcx(link->index))
			fault_add(faults, FAULT_OPEN, "have that program leave the tunnel alone",
				  "another program runs before the filter of the tunnel %s, and can let frames past it",
				  link->name);
	}
}

int survey_take(struct survey *survey, const struct node *node, struct hopper_records settings)
{
	struct links links;

	*survey = (struct survey){};
	if (node->host.has_keys && survey_host(survey, &node->host, settings))
		return -1;
	if (node->forwards) {
		if (list_links(&links))
			return -1;
		attach_survey(&links, settings, &survey->faults);
		survey_tunnels(&links, &survey->faults);
		free(links.all);
	}
	return 0;
}

static void survey_relay(struct faults *faults)
{
	struct relay relay;

	relay_find(&relay);
	if (!relay.program)
		fault_add(faults, FAULT_CUT, START_DAEMON, "the relay's program is on no interface");
	relay_close(&relay);
}

int survey_take_stored(struct survey *survey, const struct node *node, const char *state)
{
	const struct hopper_summary *summary = node_summary(node);
	struct hopper_records settings = {};
	enum hopper_succession succession;
	struct held stored;
	struct store store;
	int result;

	store_peek(&store, state);
	if (state_read_current(&store, &stored) && summary) {
		succession = hopper_bundle_succession(summary, &stored.bundle.summary);
		if (succession == HOPPER_SUCCEEDS || succession == HOPPER_OLDER)
			settings = stored.bundle.settings;
	}
	store_close(&store);
	result = survey_take(survey, node, settings) ?: neighbours_survey(settings, &survey->faults);
	if (relay_record(stored.bundle.settings))
		survey_relay(&survey->faults);
	else if (stored.file.len && !summary && !node->xdp.interface_count)
		fault_add(&survey->faults, FAULT_OPEN, START_DAEMON, "the keys in %s are not in the kernel", state);
	held_wipe(&stored);
	return result;
}

void survey_close(struct survey *survey)
{
	free(survey->faults.all);
	*survey = (struct survey){};
}
