/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The `hopper` commands. */
#include <zephyr/shell/shell.h>

#include "loader.h"
#include "module.h"

static const char *const verdicts[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };

static void print_epochs(const struct shell *sh, const char *kind,
			 const struct hopper_epoch_summary *epochs, u32 count)
{
	for (const struct hopper_epoch_summary *one = epochs; one < epochs + count; one++) {
		shell_print(sh, "%s: %u, %s, %u MACs of %u bytes, %u flows, %u root keys%s", kind,
			    one->number, hopper_suite_name(one->params.suite), one->params.macs,
			    one->params.mac_len, one->flows, one->root_keys,
			    one->sends ? ", sending" : "");
	}
}

static int show(const struct shell *sh, size_t argc, char **argv)
{
	static const char *const stages[] = HOPPER_STAGE_NAMES;
	struct hopper_following following = { 0 };
	struct hopper_bundle bundle;
	const struct hopper_summary *summary = &bundle.summary;
	bool loaded, on_trial;
	u16 instance;

	k_mutex_lock(&hopper_loading, K_FOREVER);
	loaded = hopper_loader_current(&bundle);
	on_trial = hopper_loader_trial_end();
	instance = hopper_node.instance;
	if (IS_ENABLED(CONFIG_HOPPER_FOLLOW)) {
		following = hopper_following();
	}
	k_mutex_unlock(&hopper_loading);
	if (!loaded) {
		shell_print(sh, "keys: none, so nothing passes");
		return 0;
	}
	shell_print(sh, "node: %s\ndomain: %s", summary->node, summary->domain);
	shell_print(sh, "serial: %llu%s", (unsigned long long)summary->serial,
		    on_trial ? ", on trial" : "");
	shell_print(sh, "stage: %s\ninstance: %u", stages[summary->stage], instance);
	if (hopper_is_forwarder(summary)) {
		shell_print(sh, "forwarding: %s", stages[summary->transit_stage]);
	}
	if (IS_ENABLED(CONFIG_HOPPER_TEST_WITHOUT_ENTROPY)) {
		shell_print(sh, "entropy: none, so this image is for tests only");
	}
	print_epochs(sh, "epoch", summary->epochs, summary->epoch_count);
	print_epochs(sh, "control epoch", summary->control, summary->control_count);
	if (following.enrolled) {
		shell_print(sh, "controller: %s, as installation %u",
			    following.associated ? "reached" : "not reached yet",
			    following.installation);
	} else {
		shell_print(sh, "controller: not enrolled");
	}
	return 0;
}

static int counters(const struct shell *sh, size_t argc, char **argv)
{
	struct hopper_counts counts;

	hopper_counts_read(&counts);
	ARRAY_FOR_EACH(verdicts, i) {
		shell_print(sh, "%s: %llu", verdicts[i], (unsigned long long)counts.packets[i]);
		if (counts.would_drop[i]) {
			shell_print(sh, "%s (let through): %llu", verdicts[i],
				    (unsigned long long)counts.would_drop[i]);
		}
	}
	if (IS_ENABLED(CONFIG_HOPPER_TIMING)) {
		shell_print(sh, "cycles receiving: %llu\ncycles sending: %llu",
			    (unsigned long long)hopper_timing.receiving,
			    (unsigned long long)hopper_timing.sending);
	}
	return 0;
}

static int enrol(const struct shell *sh, size_t argc, char **argv)
{
	static u8 file[HOPPER_BUNDLE_ROOM];
	const char *refusal;
	size_t len;

	if (argc > 1 && strcmp(argv[1], "--force")) {
		shell_error(sh, "unknown argument \"%s\": paste the file after the command",
			    argv[1]);
		return -EINVAL;
	}
	shell_print(sh, "Paste the output of `base64 FILE`, then an empty line. Ctrl-C cancels.");
	refusal =
		hopper_read_paste(sh, file, sizeof(file), &len) ?: hopper_load(file, len, argc > 1);
	hopper_wipe(file, sizeof(file));
	if (refusal) {
		shell_error(sh, "refused: %s; the keys in force stay", refusal);
		return -EINVAL;
	}
	shell_print(sh, "loaded");
	return 0;
}

static int forget(const struct shell *sh, size_t argc, char **argv)
{
	const char *error;

	if (argc < 2 || strcmp(argv[1], "--force")) {
		shell_error(sh,
			    "nothing would pass until the device is enrolled again; add --force");
		return -EINVAL;
	}
	error = hopper_forget();
	if (error) {
		shell_error(sh, "%s", error);
	}
	return error ? -EIO : 0;
}

/* clang-format off */
SHELL_SUBCMD_SET_CREATE(commands, (hopper));
SHELL_SUBCMD_ADD((hopper), counters, NULL, "Packets that passed, and drops by name", counters, 1, 0);
SHELL_SUBCMD_ADD((hopper), enrol, NULL, "Take a pasted enrolment or bundle [--force]", enrol, 1, 1);
SHELL_SUBCMD_ADD((hopper), forget, NULL, "Remove the keys and the enrolment --force", forget, 1, 1);
SHELL_SUBCMD_ADD((hopper), show, NULL, "The node, its epochs and its controller", show, 1, 0);
/* clang-format on */

SHELL_CMD_REGISTER(hopper, &commands, "HOPPER's keys and counters", NULL);
