// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <stdio.h>

#include "base/address.h"
#include "base/json.h"
#include "base/reasons.h"
#include "datapath/bypass.h"
#include "datapath/forwarder/modes.h"
#include "datapath/survey.h"
#include "hopperctl/show.h"
#include "hopperctl/show_relay.h"

struct status {
	struct node node;
	const struct hopper_summary *summary; /* null without keys */
	struct held relay; /* the stored bundle, if it is a relay's */
	struct survey survey;
	u64 counters[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT];
	u32 bypass_left; /* seconds */
	u32 unmanaged; /* this and the next are of the stored bundle, if that is the one in force */
	bool isolates;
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
		return rule_names[rule];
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

static const char *mode_name(const struct xdp_interface *interface)
{
	return mode_names[interface->is_generic ? MODE_GENERIC : MODE_NATIVE];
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
	if (status->unmanaged)
		printf("  untagged: %u flows of unmanaged hosts, which are not authenticated\n", status->unmanaged);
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
		printf("  stage: %s, so packets that fail a check are let through\n", stage_name(summary->stage));
	if (host->encrypted_flows)
		printf("  encrypted flows that it sends on, in all epochs: %u\n", host->encrypted_flows);
	if (summary->unready_count)
		printf("  receivers that cannot read tags yet: %u\n", summary->unready_count);
	if (summary->is_delegate)
		printf("  addresses of devices: %u\n  isolate: %s\n", summary->device_count,
		       status->isolates ? "yes" : "no, so its devices reach each other unchecked");
	for (u32 i = 0; i < host->summary.address_count; i++)
		printf("  address: %s\n", address_text(host->addresses[i].family, host->addresses[i].bytes));
	for (u32 i = 0; i < status->survey.protected.count; i++)
		printf("  interface: %s\n", status->survey.protected.names[i]);
	if (!status->survey.protected.count)
		puts("  no interface is protected");
}

static void print_forwarder(const struct node *node)
{
	printf("\nforwarder:%s\n", node->forwards ? "" : " no keys, so it passes nothing");
	if (node->forwarder.transit_stage != HOPPER_ENFORCE)
		printf("  stage: %s, so packets that fail a check are let through\n",
		       stage_name(node->forwarder.transit_stage));
	if (node->forwarder.limits_replays)
		puts("  replay: limit");
	if (node->xdp.outdated)
		puts("  the attached program is of an earlier release: attach it again, or restart hopperd");
	if (node->forwarder.exempt_count)
		printf("  exempt addresses, whose traffic is never dropped: %u\n", node->forwarder.exempt_count);
	for (u32 i = 0; i < node->xdp.interface_count; i++) {
		const struct xdp_interface *interface = &node->xdp.interfaces[i];

		printf("  interface: %s, %s crypto%s, %s mode%s\n", interface->name, path_name(interface),
		       node->host.socket && !interface->tuned ? " (attach it again to try the module's)" : "",
		       mode_name(interface), interface->has_frags ? " with xdp.frags" : "");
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
	const struct faults *faults = &status->survey.faults;
	const struct node *node = &status->node;

	if (status->bypass_left)
		printf("BYPASSED: failed packets are let through for another %s; 'hopperctl bypass --off' ends it\n\n",
		       duration_text(status->bypass_left));
	for (const struct fault *fault = faults->all; fault < faults->all + faults->count; fault++)
		printf("%s: %s\n%s", fault_opens(fault) ? "OPEN" : "CUT OFF", fault->text,
		       fault + 1 == faults->all + faults->count ? "\n" : "");
	if (status->summary)
		print_keys(status);
	else if (status->relay.file.len)
		relay_print(&status->relay.bundle);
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

static json_t *epochs_json(const struct hopper_epoch_summary *epochs, u32 count)
{
	json_t *list = json_array();

	for (const struct hopper_epoch_summary *epoch = epochs; epoch < epochs + count; epoch++)
		json_array_append_new(
			list, json_pack("{sI ss si si sb si si si si}", "epoch", (json_int_t)epoch->number, "suite",
					hopper_suite_name(epoch->params.suite), "macs", epoch->params.macs, "mac_bytes",
					epoch->params.mac_len, "sending", epoch->sends, "root_keys", epoch->root_keys,
					"flows", epoch->flows, "revoked", epoch->revoked, "groups", epoch->groups));
	return list;
}

static json_t *controllers_json(const struct hopper_controller *both)
{
	json_t *list = json_array();

	for (const struct hopper_controller *one = both; one < both + 2; one++)
		if (one->family)
			json_array_append_new(list,
					      json_pack("{ss si}", "address", address_text(one->family, one->address),
							"port", (int)hopper_get_be(16, one->port)));
	return list;
}

static void put_legacy(json_t *all, const struct hopper_legacy *legacy)
{
	json_t *rates = json_object(), *by_sender = json_array();

	for (u32 rule = 1; rule < HOPPER_RULE_COUNT; rule++) {
		u32 rate = legacy->rates[rule];

		if (rate)
			json_object_set_new(rates, rule_name(legacy, rule),
					    rate == HOPPER_UNLIMITED ? json_string("unlimited") : json_integer(rate));
		if (rate && legacy->restricted >> rule & 1)
			json_array_append_new(by_sender, json_string(rule_name(legacy, rule)));
	}
	json_object_set_new(all, "legacy", rates);
	json_object_set_new(all, "legacy_by_sender", by_sender);
}

static json_t *host_json(const struct host *host, const struct interface_names *protected)
{
	const struct hopper_summary *summary = &host->summary;
	json_t *addresses = json_array(), *interfaces = json_array();

	for (const struct hopper_address *one = host->addresses; one < host->addresses + summary->address_count; one++)
		json_array_append_new(addresses, json_string(address_text(one->family, one->bytes)));
	for (u32 i = 0; i < protected->count; i++)
		json_array_append_new(interfaces, json_text(protected->names[i]));
	return json_pack("{si ss ss si sb si si so so so}", "instance", host->instance, "datapath", host->backend->name,
			 "stage", stage_name(summary->stage), "unready", summary->unready_count, "delegate",
			 summary->is_delegate, "devices", summary->device_count, "encrypted_flows",
			 host->encrypted_flows, "drivers", json_text(host->drivers), "addresses", addresses,
			 "interfaces", interfaces);
}

static json_t *forwarder_json(const struct hopper_summary *summary, const struct xdp *xdp)
{
	json_t *interfaces = json_array();

	for (const struct xdp_interface *one = xdp->interfaces; one < xdp->interfaces + xdp->interface_count; one++)
		json_array_append_new(interfaces,
				      json_pack("{so ss ss sb}", "name", json_text(one->name), "crypto", path_name(one),
						"mode", mode_name(one), "frags", one->has_frags));
	return json_pack("{ss ss si so}", "stage", stage_name(summary->transit_stage), "replay",
			 summary->limits_replays ? "limit" : "off", "exempt", summary->exempt_count, "interfaces",
			 interfaces);
}

static json_t *drops_json(const u64 *counters)
{
	json_t *drops = json_object();

	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		if (hopper_is_drop(verdict))
			json_object_set_new(drops, verdict_names[verdict], json_integer(counters[verdict]));
	return drops;
}

static json_t *faults_json(const struct faults *faults)
{
	json_t *list = json_array();

	for (u32 i = 0; i < faults->count; i++)
		json_array_append_new(list, json_text(faults->all[i].text));
	return list;
}

static void print_json(const struct status *status)
{
	const struct hopper_summary *keys = status->summary, *summary = keys ?: &(struct hopper_summary){};
	const struct node *node = &status->node;
	bool forwards = node->forwards || node->xdp.interface_count;
	json_t *all = json_object();

	json_object_set_new(all, "node", json_text(keys ? keys->node : NULL));
	json_object_set_new(all, "domain", json_text(keys ? keys->domain : NULL));
	json_object_set_new(all, "serial", keys ? json_integer(keys->serial) : json_null());
	json_object_set_new(all, "mtu", keys ? json_integer(keys->mtu) : json_null());
	json_object_set_new(all, "epochs", epochs_json(summary->epochs, summary->epoch_count));
	json_object_set_new(all, "control_epochs", epochs_json(summary->control, summary->control_count));
	put_legacy(all, &summary->legacy);
	json_object_set_new(all, "unmanaged_flows", json_integer(status->unmanaged));
	json_object_set_new(all, "isolate", json_boolean(status->isolates));
	json_object_set_new(all, "enrolled", json_boolean(status->enrolled));
	json_object_set_new(all, "trial", status->on_trial ? json_integer(status->trial_left) : json_null());
	json_object_set_new(all, "controllers", controllers_json(summary->controllers.by_family));
	json_object_set_new(all, "bypass", status->bypass_left ? json_integer(status->bypass_left) : json_null());
	json_object_set_new(all, "open", json_boolean(survey_is_open(&status->survey)));
	json_object_set_new(all, "faults", faults_json(&status->survey.faults));
	json_object_set_new(all, "host",
			    node->host.has_keys ? host_json(&node->host, &status->survey.protected) : json_null());
	json_object_set_new(all, "forwarder", forwards ? forwarder_json(&node->forwarder, &node->xdp) : json_null());
	json_object_set_new(all, "relay", status->relay.file.len ? relay_json(&status->relay.bundle) : json_null());
	json_object_set_new(all, "passed", json_integer(status->counters[HOPPER_PASSED]));
	json_object_set_new(all, "admitted", json_integer(status->counters[HOPPER_LEGACY]));
	json_object_set_new(all, "sent", json_integer(status->counters[HOPPER_SENT]));
	json_object_set_new(all, "dropped", drops_json(status->counters));
	json_object_set_new(all, "would_drop", drops_json(status->would_drop));
	json_print(all);
}

static void read_state(struct status *status, const char *state)
{
	u64 now = boot_time() / 1000;
	struct held current;
	struct store store;

	store_peek(&store, state);
	status->enrolled = state_read_identity(&store, status->summary, NULL);
	if (state_read_current(&store, &current) && current.bundle.summary.serial == status->summary->serial) {
		status->unmanaged = current.bundle.unmanaged_count;
		status->isolates = hopper_bundle_has(&current.bundle, HOPPER_RECORD_ISOLATE);
		status->on_trial = current.trial_end;
		status->trial_left = current.trial_end > now ? current.trial_end - now : 0;
	}
	held_wipe(&current);
	store_close(&store);
}

static void read_relay(struct held *relay, const char *state)
{
	struct store store;

	store_peek(&store, state);
	if (state_read_current(&store, relay) && !relay_record(relay->bundle.settings))
		held_wipe(relay);
	store_close(&store);
}

int show(const char *state, bool json)
{
	struct status status = {};
	struct node *node = &status.node;
	int result = node_open(node, NULL);

	result = result ?: node_counters(node, status.counters, status.would_drop);
	result = result ?: bypass_left(node, &status.bypass_left);
	result = result ?: survey_take_stored(&status.survey, node, state);
	status.summary = node_summary(node);
	if (!result && status.summary)
		read_state(&status, state);
	else if (!result)
		read_relay(&status.relay, state);
	if (!result)
		(json ? print_json : print_text)(&status);
	held_wipe(&status.relay);
	survey_close(&status.survey);
	node_close(node);
	return result;
}
