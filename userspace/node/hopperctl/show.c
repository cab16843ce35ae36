// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <stdio.h>

#include "base/address.h"
#include "base/json.h"
#include "base/reasons.h"
#include "datapath/bypass.h"
#include "hopperctl/show.h"

struct status {
	struct node node;
	const struct hopper_summary *summary; /* null without keys */
	struct interface_names protected;
	u64 counters[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT];
	u32 bypass_left; /* seconds */
	bool enrolled;
	bool on_trial;
	u64 trial_left; /* seconds */
};

static const char *const rule_names[] = HOPPER_RULE_NAMES;
static const char *const stage_names[] = HOPPER_STAGE_NAMES;

/* The text lasts until the next call. */
static const char *rule_name(const struct hopper_legacy *legacy, u32 rule)
{
	static char name[sizeof("ether/0x0000")];
	u32 custom = rule - HOPPER_RULE_CUSTOM;

	if (rule < HOPPER_RULE_CUSTOM)
		return rule < HOPPER_RULE_NAMED ? rule_names[rule] : "unknown";
	if (legacy->types[custom])
		snprintf(name, sizeof(name), "ether/0x%04x", legacy->types[custom]);
	else
		snprintf(name, sizeof(name), "udp/%u", legacy->ports[custom]);
	return name;
}

static const char *stage_name(u8 stage)
{
	return stage <= HOPPER_OBSERVE ? stage_names[stage] : "unknown";
}

static const char *path_name(const struct xdp_interface *interface)
{
	return interface->tuned ? "tuned" : "portable";
}

static void print_epochs(const char *kind, const struct hopper_epoch_summary *epochs, u32 count)
{
	for (const struct hopper_epoch_summary *epoch = epochs; epoch < epochs + count; epoch++) {
		printf("  %s %u: %s, %u MACs of %u bytes", kind, epoch->number, hopper_suite_name(epoch->params.suite),
		       epoch->params.macs, epoch->params.mac_len);
		if (epoch->root_keys)
			printf(", %u checked in transit", epoch->root_keys);
		if (epoch->groups)
			printf(", member of %u groups", epoch->groups);
		if (epoch->receivers)
			printf(", %u flows, %u revoked%s", epoch->flows, epoch->revoked,
			       epoch->sends ? ", sending" : "");
		putchar('\n');
	}
}

static void print_legacy(const struct hopper_legacy *legacy)
{
	for (u32 rule = 1; rule < HOPPER_RULE_COUNT; rule++) {
		if (!legacy->rates[rule])
			continue;
		printf("  untagged: %s, ", rule_name(legacy, rule));
		printf(legacy->rates[rule] == HOPPER_UNLIMITED ? "unlimited" : "%u a second from each sender",
		       legacy->rates[rule]);
		puts(legacy->restricted >> rule & 1 ? ", named senders only" : "");
	}
}

static void print_keys(const struct status *status)
{
	const struct hopper_summary *summary = status->summary;

	printf("node: %s\n  domain: %s\n  serial: %" PRIu64 "\n", summary->node, summary->domain, summary->serial);
	if (status->on_trial)
		printf("  on trial: the last good bundle comes back in %" PRIu64 " s\n", status->trial_left);
	printf("  mtu: %u\n  enrolled: %s\n", summary->mtu, status->enrolled ? "yes" : "no");
	for (int i = 0; i < 2; i++) {
		const struct hopper_controller *controller = &summary->controllers.by_family[i];

		if (controller->family)
			printf("  controller: %s, port %u\n", address_text(controller->family, controller->address),
			       hopper_get_be(16, controller->port));
	}
	if (!summary->epoch_count)
		puts("  no data epoch yet, so only control and legacy traffic passes");
	print_epochs("epoch", summary->epochs, summary->epoch_count);
	print_epochs("control epoch", summary->control, summary->control_count);
	print_legacy(&summary->legacy);
}

static void print_host(const struct status *status)
{
	const struct host *host = &status->node.host;
	const struct hopper_summary *summary = &host->summary;

	printf("\n%s: instance %u\n", summary->is_delegate ? "delegate" : "host", host->instance);
	printf("  datapath: %s\n", host->backend->name);
	if (host->drivers[0])
		printf("  %s: %s\n", host->backend->crypto_label, host->drivers);
	if (summary->stage != HOPPER_ENFORCE)
		printf("  stage: %s, so nothing that arrives is dropped\n", stage_name(summary->stage));
	if (host->encrypted_flows)
		printf("  encrypted flows that it sends on, in all epochs: %u\n", host->encrypted_flows);
	if (summary->unready_count)
		printf("  receivers that cannot read tags yet: %u\n", summary->unready_count);
	if (summary->is_delegate)
		printf("  addresses of devices: %u\n", summary->device_count);
	for (u32 i = 0; i < host->summary.address_count; i++)
		printf("  address: %s\n", address_text(host->addresses[i].family, host->addresses[i].bytes));
	for (u32 i = 0; i < status->protected.count; i++)
		printf("  interface: %s\n", status->protected.names[i]);
	if (!status->protected.count && summary->address_count)
		puts("  no interface holds these addresses");
}

static void print_forwarder(const struct node *node)
{
	printf("\nforwarder:%s\n", node->forwards ? "" : " no keys, so it passes nothing");
	if (node->forwarder.transit_stage != HOPPER_ENFORCE)
		printf("  stage: %s, so nothing is dropped\n", stage_name(node->forwarder.transit_stage));
	if (node->forwarder.limits_replays)
		puts("  replay: limit");
	if (node->xdp.outdated)
		puts("  the attached program is of an earlier release: attach it again, or restart hopperd");
	if (node->forwarder.exempt_count)
		printf("  exempt addresses, whose traffic is never dropped: %u\n", node->forwarder.exempt_count);
	for (u32 i = 0; i < node->xdp.interface_count; i++) {
		const struct xdp_interface *interface = &node->xdp.interfaces[i];

		printf("  interface: %s, %s crypto%s\n", interface->name, path_name(interface),
		       node->host.socket && !interface->tuned ? " (attach it again to try the module's)" : "");
	}
	if (!node->xdp.interface_count)
		puts("  attached to no interface, so nothing is checked");
}

static void print_drops(const char *title, const u64 *counters, bool even_if_none)
{
	u64 total = 0;

	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		total += hopper_is_drop(verdict) ? counters[verdict] : 0;
	if (total || even_if_none)
		printf("%s: %" PRIu64 "\n", title, total);
	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		if (hopper_is_drop(verdict) && counters[verdict])
			printf("  %s: %" PRIu64 "\n", verdict_names[verdict], counters[verdict]);
}

static void print_text(const struct status *status)
{
	const struct node *node = &status->node;

	if (status->bypass_left)
		printf("BYPASSED: nothing is dropped for another %s; 'hopperctl bypass --off' ends it\n\n",
		       duration_text(status->bypass_left));
	if (status->summary)
		print_keys(status);
	else
		puts("no keys are loaded");
	if (node->host.has_keys)
		print_host(status);
	if (node->forwards || node->xdp.interface_count)
		print_forwarder(node);
	else if (!status->summary)
		return;

	printf("\npassed: %" PRIu64 "\nadmitted untagged: %" PRIu64 "\n", status->counters[HOPPER_PASSED],
	       status->counters[HOPPER_LEGACY]);
	if (node->host.has_keys)
		printf("sent: %" PRIu64 "\n", status->counters[HOPPER_SENT]);
	print_drops("dropped", status->counters, true);
	print_drops("would drop at enforce", status->would_drop, false);
}

static const char *comma(u32 index)
{
	return index ? ", " : "";
}

static void json_epochs(const char *name, const struct hopper_epoch_summary *epochs, u32 count)
{
	printf(", \"%s\": [", name);
	for (u32 i = 0; i < count; i++) {
		const struct hopper_epoch_summary *epoch = &epochs[i];

		printf("%s{\"epoch\": %u, \"suite\": \"%s\", \"macs\": %u, \"mac_bytes\": %u, \"sending\": %s, "
		       "\"root_keys\": %u, \"flows\": %u, \"revoked\": %u, \"groups\": %u}",
		       comma(i), epoch->number, hopper_suite_name(epoch->params.suite), epoch->params.macs,
		       epoch->params.mac_len, epoch->sends ? "true" : "false", epoch->root_keys, epoch->flows,
		       epoch->revoked, epoch->groups);
	}
	putchar(']');
}

static void json_control(const struct status *status)
{
	u32 count = 0;

	printf(", \"enrolled\": %s, \"trial\": ", status->enrolled ? "true" : "false");
	printf(status->on_trial ? "%" PRIu64 : "null", status->trial_left);
	printf(", \"controllers\": [");
	for (int i = 0; status->summary && i < 2; i++) {
		const struct hopper_controller *controller = &status->summary->controllers.by_family[i];

		if (controller->family)
			printf("%s{\"address\": \"%s\", \"port\": %u}", comma(count++),
			       address_text(controller->family, controller->address),
			       hopper_get_be(16, controller->port));
	}
	putchar(']');
}

static void json_legacy(const struct hopper_legacy *legacy)
{
	u32 count = 0;

	printf(", \"legacy\": {");
	for (u32 rule = 1; rule < HOPPER_RULE_COUNT; rule++) {
		if (!legacy->rates[rule])
			continue;
		json_string(comma(count++), rule_name(legacy, rule));
		printf(legacy->rates[rule] == HOPPER_UNLIMITED ? ": \"unlimited\"" : ": %u", legacy->rates[rule]);
	}
	printf("}, \"legacy_by_sender\": [");
	count = 0;
	for (u32 rule = 1; rule < HOPPER_RULE_COUNT; rule++)
		if (legacy->rates[rule] && legacy->restricted >> rule & 1)
			json_string(comma(count++), rule_name(legacy, rule));
	putchar(']');
}

static void json_keys(const struct hopper_summary *summary)
{
	json_string("\"node\": ", summary ? summary->node : NULL);
	json_string(", \"domain\": ", summary ? summary->domain : NULL);
	if (!summary) {
		printf(", \"serial\": null, \"mtu\": null, \"epochs\": [], \"control_epochs\": []");
		json_legacy(&(struct hopper_legacy){});
		return;
	}
	printf(", \"serial\": %" PRIu64 ", \"mtu\": %u", summary->serial, summary->mtu);
	json_epochs("epochs", summary->epochs, summary->epoch_count);
	json_epochs("control_epochs", summary->control, summary->control_count);
	json_legacy(&summary->legacy);
}

static void json_host(const struct status *status)
{
	const struct host *host = &status->node.host;

	printf("{\"instance\": %u", host->instance);
	json_string(", \"datapath\": ", host->backend->name);
	json_string(", \"stage\": ", stage_name(host->summary.stage));
	printf(", \"unready\": %u, \"delegate\": %s, \"devices\": %u", host->summary.unready_count,
	       host->summary.is_delegate ? "true" : "false", host->summary.device_count);
	printf(", \"encrypted_flows\": %u", host->encrypted_flows);
	json_string(", \"drivers\": ", host->drivers);
	printf(", \"addresses\": [");
	for (u32 i = 0; i < host->summary.address_count; i++)
		json_string(comma(i), address_text(host->addresses[i].family, host->addresses[i].bytes));
	printf("], \"interfaces\": [");
	for (u32 i = 0; i < status->protected.count; i++)
		json_string(comma(i), status->protected.names[i]);
	printf("]}");
}

static void json_forwarder(const struct node *node)
{
	const struct xdp *xdp = &node->xdp;

	json_string("{\"stage\": ", stage_name(node->forwarder.transit_stage));
	json_string(", \"replay\": ", node->forwarder.limits_replays ? "limit" : "off");
	printf(", \"exempt\": %u, \"interfaces\": [", node->forwarder.exempt_count);
	for (u32 i = 0; i < xdp->interface_count; i++) {
		printf("%s", comma(i));
		json_string("{\"name\": ", xdp->interfaces[i].name);
		printf(", \"crypto\": \"%s\"}", path_name(&xdp->interfaces[i]));
	}
	printf("]}");
}

static void json_drops(const char *name, const u64 *counters)
{
	u32 count = 0;

	printf(", \"%s\": {", name);
	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		if (hopper_is_drop(verdict))
			printf("%s\"%s\": %" PRIu64, comma(count++), verdict_names[verdict], counters[verdict]);
	putchar('}');
}

static void print_json(const struct status *status)
{
	const struct node *node = &status->node;

	putchar('{');
	json_keys(status->summary);
	json_control(status);
	printf(status->bypass_left ? ", \"bypass\": %u" : ", \"bypass\": null", status->bypass_left);
	printf(", \"host\": %s", node->host.has_keys ? "" : "null");
	if (node->host.has_keys)
		json_host(status);
	printf(", \"forwarder\": ");
	if (node->forwards || node->xdp.interface_count)
		json_forwarder(node);
	else
		printf("null");
	printf(", \"passed\": %" PRIu64 ", \"admitted\": %" PRIu64 ", \"sent\": %" PRIu64,
	       status->counters[HOPPER_PASSED], status->counters[HOPPER_LEGACY], status->counters[HOPPER_SENT]);
	json_drops("dropped", status->counters);
	json_drops("would_drop", status->would_drop);
	puts("}");
}

static void read_state(struct status *status, const char *state)
{
	u64 now = boot_time() / 1000;
	struct held current;
	struct store store;

	store_peek(&store, state);
	status->enrolled = state_read_identity(&store, status->summary, NULL);
	if (state_read_current(&store, &current) && current.trial_end &&
	    current.bundle.summary.serial == status->summary->serial) {
		status->on_trial = true;
		status->trial_left = current.trial_end > now ? current.trial_end - now : 0;
	}
	held_wipe(&current);
	store_close(&store);
}

int show(const char *state, bool json)
{
	struct status status = {};
	struct node *node = &status.node;
	int result = node_open(node, NULL);

	result = result ?: node_counters(node, status.counters, status.would_drop);
	result = result ?: bypass_left(node, &status.bypass_left);
	result = result ?: host_interfaces(&node->host, &status.protected);
	status.summary = node_summary(node);
	if (!result && status.summary)
		read_state(&status, state);
	if (!result)
		(json ? print_json : print_text)(&status);
	node_close(node);
	return result;
}
