// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The node itself: its keys, its state folder, its daemon, and what it is dropping. */
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <unistd.h>

#include "base/address.h"
#include "base/health.h"
#include "base/reasons.h"
#include "datapath/bypass.h"
#include "datapath/samples.h"
#include "hopperctl/doctor/doctor.h"

void check_keys(struct exam *exam)
{
	const struct hopper_summary *summary = exam->summary;
	const char *load = exam->stored.file.len ? START_DAEMON : "hopperctl enrol FILE, or hopperctl load FILE";

	if (summary && !summary->epoch_count)
		finding(exam, WARNING, START_DAEMON,
			"\"%s\" has no data epoch yet, so only control and legacy traffic passes", summary->node);
	else if (summary)
		finding(exam, OK, NULL, "serial %" PRIu64 " of \"%s\" in \"%s\" is in force%s", summary->serial,
			summary->node, summary->domain, exam->stored.trial_end ? ", on trial" : "");
	else if (exam->node.xdp.interface_count)
		finding(exam, PROBLEM, load, "none are loaded, so the verifier passes nothing");
	else if (exam->stored.file.len)
		finding(exam, PROBLEM, load, "those in %s are not loaded, so this node is unprotected", exam->state);
	else
		finding(exam, WARNING, load, "none are loaded yet");
}

/* A file with no name shows a full disk too, and leaves nothing behind. Returns an errno. */
static int try_writing(const char *folder)
{
	int file = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600), error;

	if (file < 0)
		return errno == EOPNOTSUPP && !access(folder, W_OK) ? 0 : errno;
	error = write(file, "", 1) < 0 ? errno : 0;
	close(file);
	return error;
}

void check_state(struct exam *exam)
{
	const char *folder = exam->state;
	int error = try_writing(folder);

	if (error == ENOENT)
		error = try_writing(folder = dirname((char *)text_of("%s", folder)));
	if (error)
		finding(exam, PROBLEM,
			error == EROFS	? text_of("mount -o remount,rw \"$(findmnt -no TARGET -T %s)\"", folder) :
			error == ENOENT ? text_of("mkdir -p %s", folder) :
			error == ENOSPC ? text_of("make room: df %s", folder) :
					  NULL,
			"cannot write in %s: %s; no new bundle can be taken", folder, strerror(error));
	if (exam->summary && !exam->stored.file.len)
		finding(exam, PROBLEM, "load the bundle again, or give this node's --state DIR",
			"%s has no sound copy of this node's bundle, so the keys will not come back after a reboot",
			exam->state);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "%s can be written", exam->state);
}

void check_bypass(struct exam *exam)
{
	u32 seconds;

	if (!bypass_left(&exam->node, &seconds) && seconds)
		finding(exam, WARNING, "hopperctl bypass --off", "failed packets are let through for another %s",
			duration_text(seconds));
	else
		finding(exam, OK, NULL, "off");
}

/* Asked once, for both checks. */
static enum health_result ask_health(const struct health **heard)
{
	static enum health_result result;
	static struct health health;
	static bool asked;

	if (!asked)
		result = health_ask(&health);
	asked = true;
	*heard = &health;
	return result;
}

void check_daemon(struct exam *exam)
{
	const struct health *health;
	enum health_result result = ask_health(&health);

	if (result == HEALTH_STUCK)
		finding(exam, PROBLEM, "systemctl restart hopperd", "it is there, but does not answer");
	else if (result == HEALTH_HEARD && health->problem[0])
		finding(exam, PROBLEM, NULL, "%s", health->problem);
	else if (result == HEALTH_HEARD)
		finding(exam, OK, NULL, "running");
	else if (exam->enrolled)
		finding(exam, PROBLEM, START_DAEMON, "not running, so this enrolled node will miss the next rekey");
	else
		finding(exam, OK, NULL, "not running, and this node is not enrolled");
}

static const char *controller_text(const struct exam *exam)
{
	const struct hopper_controller *controller = control_peer(exam);

	return controller ? text_of("%s", address_text(controller->family, controller->address)) : "the controller";
}

void check_controller(struct exam *exam)
{
	const struct health *health;
	bool heard = ask_health(&health) == HEALTH_HEARD;

	if (!exam->enrolled && !health->follows)
		finding(exam, OK, NULL, "this node follows none");
	else if (!heard)
		finding(exam, WARNING, NULL, "only a running hopperd can tell whether %s answers",
			controller_text(exam));
	else if (health->answered)
		finding(exam, OK, NULL, "%s answered %u s ago", controller_text(exam), health->silence);
	else
		finding(exam, PROBLEM, "on the controller's machine, run hopper status and hopperctl doctor",
			"%s has not answered for %u s: it is down, the path to it is broken, or this enrolment "
			"was revoked or cloned; traffic goes on with the keys in force",
			controller_text(exam), health->silence);
}

static void keep_largest(void *into, const struct hopper_drop *drop)
{
	struct hopper_drop(*largest)[HOPPER_VERDICT_COUNT] = into;
	struct hopper_drop *place = &largest[!!(drop->verdict & HOPPER_WOULD_DROP)][drop->verdict & ~HOPPER_WOULD_DROP];

	if (drop->count > place->count)
		*place = *drop;
}

/* These are the policy at work, and rise on a sound node too. */
static bool is_routine(int verdict)
{
	return verdict == HOPPER_UNTAGGED || verdict == HOPPER_NO_FLOW || verdict == HOPPER_UNSOLICITED ||
	       verdict == HOPPER_RATE_LIMITED;
}

static void tell_rise(struct exam *exam, int verdict, bool would_drop, u64 count, const struct hopper_drop *sample)
{
	const struct hopper_flow *flow = &sample->flow;
	bool is_stale = verdict == HOPPER_UNKNOWN_EPOCH || verdict == HOPPER_REVOKED;
	const char *example = "";

	if (sample->count)
		example = text_of(", such as %s → %s %s", address_text(flow->family, flow->sender),
				  address_text(flow->family, flow->receiver), traffic_text(flow, verdict));
	finding(exam, would_drop || is_routine(verdict) ? WARNING : PROBLEM,
		is_stale ? "compare 'hopperctl show' here and on the sender; on the older, start hopperd or load a "
			   "new bundle" :
			   "hopperctl drops --follow",
		"%s: %" PRIu64 " %s in %s%s; usually %s", verdict_names[verdict], count,
		would_drop ? "let through" : "dropped", duration_text(exam->seconds), example, usual_causes[verdict]);
}

static int read_drops(struct samples *samples, struct hopper_drop largest[2][HOPPER_VERDICT_COUNT],
		      u64 counters[2][HOPPER_VERDICT_COUNT])
{
	struct node node;
	int result = node_open(&node, NULL);

	result = result ?: samples_read(samples, &node, largest ? keep_largest : NULL, largest);
	result = result ?: node_counters(&node, counters[0], counters[1]);
	node_close(&node);
	return result;
}

void check_drops(struct exam *exam)
{
	u64 before[2][HOPPER_VERDICT_COUNT], after[2][HOPPER_VERDICT_COUNT], total = 0;
	struct hopper_drop largest[2][HOPPER_VERDICT_COUNT] = {};
	struct samples samples = {};

	if (!exam->summary && !exam->node.xdp.interface_count)
		return finding(exam, OK, NULL, "nothing is checked yet");
	if (!exam->seconds)
		return finding(exam, OK, NULL, "not watched");
	failure_forget();
	if (read_drops(&samples, NULL, before))
		return finding(exam, WARNING, NULL, "cannot watch them: %s", failure_cause());
	watch_wire(&exam->watch, exam->seconds);
	if (read_drops(&samples, largest, after))
		return finding(exam, WARNING, NULL, "cannot watch them: %s", failure_cause());
	for (int would_drop = 0; would_drop < 2; would_drop++) {
		for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++) {
			if (!hopper_is_drop(verdict))
				continue;
			total += would_drop ? 0 : after[would_drop][verdict];
			if (after[would_drop][verdict] > before[would_drop][verdict])
				tell_rise(exam, verdict, would_drop,
					  after[would_drop][verdict] - before[would_drop][verdict],
					  &largest[would_drop][verdict]);
		}
	}
	if (nothing_found(exam))
		finding(exam, OK, NULL, "none in %s%s", duration_text(exam->seconds),
			total ? text_of("; 'hopperctl drops' has the %" PRIu64 " from before", total) : "");
}
