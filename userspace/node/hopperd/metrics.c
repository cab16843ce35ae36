// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <sys/param.h>

#include "base/reasons.h"
#include "hopperd/daemon.h"
#include "hopperd/metrics.h"

#define PREFIX "hopper_node_"

static void describe(FILE *page, const char *name, const char *help)
{
	fprintf(page, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name,
		strstr(name, "_total") ? "counter" : "gauge");
}

static void write_one(FILE *page, const char *name, u64 value, const char *help)
{
	describe(page, name, help);
	fprintf(page, PREFIX "%s %" PRIu64 "\n", name, value);
}

static void write_label(FILE *page, const char *before, const char *text)
{
	fprintf(page, "%s=\"", before);
	for (; *text; text++) {
		if (strchr("\\\"\n", *text))
			fputc('\\', page);
		fputc(*text == '\n' ? 'n' : *text, page);
	}
	fputc('"', page);
}

static void write_reasons(FILE *page, const char *name, const u64 *counters, const char *help)
{
	describe(page, name, help);
	for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
		if (hopper_is_drop(verdict))
			fprintf(page, PREFIX "%s{reason=\"%s\"} %" PRIu64 "\n", name, verdict_names[verdict],
				counters[verdict]);
}

static void write_stage(FILE *page, const char *role, u8 stage)
{
	static const char *const names[] = HOPPER_STAGE_NAMES;

	for (int i = 0; i <= HOPPER_OBSERVE; i++)
		fprintf(page, PREFIX "stage{role=\"%s\",stage=\"%s\"} %d\n", role, names[i], i == stage);
}

static void write_epoch(FILE *page, const char *kind, const struct hopper_epoch_summary *epochs, u32 count)
{
	u32 oldest = UINT32_MAX, newest = 0;

	for (u32 i = 0; i < count; i++) {
		oldest = MIN(oldest, epochs[i].number);
		newest = MAX(newest, epochs[i].number);
		if (epochs[i].sends)
			fprintf(page, PREFIX "epoch{kind=\"%s\",which=\"sending\"} %u\n", kind, epochs[i].number);
	}
	if (!count)
		return;
	fprintf(page, PREFIX "epoch{kind=\"%s\",which=\"oldest\"} %u\n", kind, oldest);
	fprintf(page, PREFIX "epoch{kind=\"%s\",which=\"newest\"} %u\n", kind, newest);
}

static void write_bundle(FILE *page, const struct daemon *daemon)
{
	const struct hopper_summary *summary = &daemon->summary;
	bool tags = hopper_is_host(summary) || summary->is_delegate;

	describe(page, "info", "The node's names, and what tags its packets.");
	write_label(page, PREFIX "info{node", summary->node);
	write_label(page, ",domain", summary->domain);
	write_label(page, ",datapath", !tags ? "none" : daemon->alarms.by_bpf ? "bpf" : "module");
	fputs("} 1\n", page);
	write_one(page, "serial", summary->serial, "The serial of the bundle in force.");
	write_one(page, "on_trial", !!daemon->trial_end, "Whether that bundle is on trial.");
	describe(page, "epoch", "The numbers of the live epochs.");
	write_epoch(page, "data", summary->epochs, summary->epoch_count);
	write_epoch(page, "control", summary->control, summary->control_count);
	describe(page, "stage", "1 for the stage that each of the node's roles is in.");
	if (tags)
		write_stage(page, "host", summary->stage);
	if (hopper_is_forwarder(summary))
		write_stage(page, "forwarder", summary->transit_stage);
}

void metrics_write(FILE *page, const void *subject)
{
	const struct daemon *daemon = subject;
	const u64 *counters = daemon->alarms.counters;

	describe(page, "build_info", "The version of hopperd.");
	fputs(PREFIX "build_info{version=\"" HOPPER_RELEASE "\"} 1\n", page);
	write_one(page, "keys_loaded", daemon->has_bundle, "Whether a bundle is in force.");
	if (daemon->has_bundle)
		write_bundle(page, daemon);
	write_one(page, "bypassed", daemon->alarms.bypassed, "Whether a bypass lets everything through.");
	write_one(page, "problem", !!follow_problem(daemon), "Whether hopperd has a problem: run hopperctl doctor.");
	write_one(page, "open", daemon->guard.is_open, "Whether frames can get past this node's checks.");
	write_one(page, "repairs_total", daemon->alarms.repairs, "Changes by other programs that hopperd has undone.");
	write_one(page, "enrolled", daemon->enrolled, "Whether the node follows a controller.");
	if (daemon->enrolled) {
		write_one(page, "controller_up", follow_is_answered(daemon), "Whether the controller answers.");
		write_one(page, "controller_contact_age_seconds", (boot_time() - daemon->last_contact) / 1000,
			  "Since the controller last spoke, or else since hopperd began to call it.");
	}
	relaying_write_metrics(&daemon->relaying, page);
	write_one(page, "passed_packets_total", counters[HOPPER_PASSED], "Tagged packets that passed every check.");
	write_one(page, "sent_packets_total", counters[HOPPER_SENT], "Packets that this node tagged.");
	write_one(page, "legacy_packets_total", counters[HOPPER_LEGACY], "Untagged packets that a legacy rule let in.");
	write_reasons(page, "dropped_packets_total", counters, "Packets that were dropped.");
	write_reasons(page, "would_drop_packets_total", daemon->alarms.would_drop,
		      "Packets that failed a check, and that the stage or a bypass let through.");
}
