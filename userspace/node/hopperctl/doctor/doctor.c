// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "datapath/relay_program.h"
#include "hopperctl/doctor/doctor.h"

static const char *const grade_names[] = { "ok", "warning", "problem" };

/* The drops come before hopperd, so that one which has just started has had time to reach the controller. */
static const struct check {
	const char *name;
	void (*run)(struct exam *exam);
} checks[] = {
	{ "kernel", check_kernel },
	{ "module", check_module },
	{ "secure_boot", check_secure_boot },
	{ "next_kernel", check_next_kernel },
	{ "keys", check_keys },
	{ "state", check_state },
	{ "bypass", check_bypass },
	{ "interfaces", check_interfaces },
	{ "neighbours", check_neighbours },
	{ "bridges", check_bridges },
	{ "xdp", check_xdp },
	{ "cards", check_cards },
	{ "offloads", check_offloads },
	{ "mtu", check_mtu },
	{ "firewall", check_firewall },
	{ "nat", check_nat },
	{ "clones", check_clones },
	{ "drops", check_drops },
	{ "numbers", check_numbers },
	{ "hopperd", check_daemon },
	{ "controller", check_controller },
	{},
};

static char *format_text(const char *format, va_list arguments)
{
	char *text;

	if (vasprintf(&text, format, arguments) < 0)
		err(EXIT_FAILURE, "cannot allocate memory");
	return text;
}

const char *text_of(const char *format, ...)
{
	va_list arguments;
	const char *text;

	va_start(arguments, format);
	text = format_text(format, arguments);
	va_end(arguments);
	return text;
}

static u32 finding_count(const struct exam *exam)
{
	return exam->findings[OK] + exam->findings[WARNING] + exam->findings[PROBLEM];
}

bool nothing_found(const struct exam *exam)
{
	return finding_count(exam) == exam->findings_before;
}

void finding(struct exam *exam, enum grade grade, const char *fix, const char *format, ...)
{
	va_list arguments;
	char *message;

	va_start(arguments, format);
	message = format_text(format, arguments);
	va_end(arguments);
	if (exam->json) {
		json_array_append_new(exam->json,
				      json_pack("{ss ss so so}", "check", exam->check, "status", grade_names[grade],
						"message", json_text(message), "fix", json_text(fix)));
	} else {
		printf("%-8s %-12s %s\n", grade_names[grade], exam->check, message);
		if (fix)
			printf("%21s fix: %s\n", "", fix);
		fflush(stdout);
	}
	exam->findings[grade]++;
	free(message);
}

const struct hopper_controller *control_peer(const struct exam *exam)
{
	struct hopper_records settings = exam->stored.bundle.settings;
	const struct hopper_address *source = (const void *)hopper_records_next(&settings, HOPPER_RECORD_SOURCE);
	const struct hopper_controller *controller =
		&exam->stored.bundle.summary.controllers.by_family[source && source->family == HOPPER_IPV6];

	return controller->family ? controller : NULL;
}

static void read_stored(struct exam *exam)
{
	struct store store;

	store_peek(&store, exam->state);
	if (state_read_current(&store, &exam->stored) && exam->summary) {
		enum hopper_succession succession =
			hopper_bundle_succession(exam->summary, &exam->stored.bundle.summary);

		if (succession == HOPPER_OTHER_DOMAIN || succession == HOPPER_OTHER_NODE)
			held_wipe(&exam->stored);
	}
	if (exam->summary || exam->stored.file.len)
		exam->enrolled = state_read_identity(&store, exam->summary ?: &exam->stored.bundle.summary, NULL);
	store_close(&store);
}

/* A relay has no keys in the kernel, and sees no tag. */
static const struct check *checks_for(const struct exam *exam)
{
	static const struct check of_relay[] = { { "state", check_state }, { "relay", check_relay }, {} };

	return relay_record(exam->stored.bundle.settings) ? of_relay : checks;
}

/* What cannot be read is a finding too, and the other checks go on without it. */
static void begin(struct exam *exam)
{
	exam->check = "keys";
	if (node_open(&exam->node, NULL) || node_counters(&exam->node, exam->counters, exam->would_drop))
		finding(exam, PROBLEM, "systemctl restart hopperd", "%s", failure_cause());
	exam->summary = node_summary(&exam->node);
	read_stored(exam);
	exam->check = "interfaces";
	failure_forget();
	if (list_links(&exam->links)) {
		exam->links = (struct links){};
		finding(exam, PROBLEM, NULL, "%s", failure_cause());
	}
	if (survey_take(&exam->survey, &exam->node, exam->stored.bundle.settings))
		finding(exam, PROBLEM, NULL, "%s", failure_cause());
	survey_links(exam);
}

int doctor(const char *state, u32 seconds, bool json)
{
	struct exam exam = { .state = state, .seconds = seconds, .json = json ? json_array() : NULL };
	const u32 *found = exam.findings;

	begin(&exam);
	for (const struct check *check = checks_for(&exam); check->name; check++) {
		exam.check = check->name;
		exam.findings_before = finding_count(&exam);
		check->run(&exam);
	}
	if (json)
		json_print(json_pack("{so si si}", "findings", exam.json, "problems", found[PROBLEM], "warnings",
				     found[WARNING]));
	else
		printf("\n%u problem%s, %u warning%s\n", found[PROBLEM], found[PROBLEM] == 1 ? "" : "s", found[WARNING],
		       found[WARNING] == 1 ? "" : "s");
	held_wipe(&exam.stored);
	survey_close(&exam.survey);
	node_close(&exam.node);
	free(exam.links.all);
	free(exam.uses);
	return found[PROBLEM] ? -1 : 0;
}
