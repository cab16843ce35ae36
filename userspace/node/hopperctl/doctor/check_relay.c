// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A relay: its program, and the ends that it knows. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/health.h"
#include "datapath/relay_program.h"
#include "hopperctl/doctor/doctor.h"

enum { SILENT_SECONDS = 15 };

static void check_ends(struct exam *exam, const struct relay_entry *ends, u32 count)
{
	const char *fix = "run hopperctl doctor at that end";

	for (u32 i = 0; i < count; i++) {
		u32 number = ends[i].number, link = number >> 1, end = number & 1;
		u32 other = end ? i - 1 : i + 1;

		if (relay_silence(&ends[i].end) > SILENT_SECONDS)
			finding(exam, WARNING, fix, "end %u of link %u has been silent for %" PRIu64 " s", end, link,
				relay_silence(&ends[i].end));
		else if (other >= count || ends[other].number != (number ^ 1))
			finding(exam, WARNING, fix, "end %u of link %u has not dialled", !end, link);
	}
}

void check_relay(struct exam *exam)
{
	u32 port = hopper_get_be(16, relay_record(exam->stored.bundle.settings)->port), count;
	struct relay_entry *ends;
	struct health health;
	struct relay relay;

	relay_find(&relay);
	ends = relay_read_ends(&relay, &count);
	if (!relay.program)
		finding(exam, PROBLEM, START_DAEMON, "its program is on no interface, so nothing is relayed");
	else if (health_ask(&health) != HEALTH_HEARD)
		finding(exam, PROBLEM, START_DAEMON, "no hopperd answers, so an end whose address changes is cut off");
	else if (health.problem[0])
		finding(exam, PROBLEM, NULL, "%s", health.problem);
	else if (!count)
		finding(exam, WARNING, text_of("let UDP port %u through every firewall before this machine", port),
			"no end has dialled yet");
	check_ends(exam, ends, count);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "it joins the ends of %u link%s", count / 2, count == 2 ? "" : "s");
	free(ends);
	relay_close(&relay);
}
