/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The `hopper` commands. */
#include <zephyr/shell/shell.h>

#include "kinds.h"
#include "loader.h"

static const char *const verdicts[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };
static const char *const kinds[] = { HOPPER_KINDS(HOPPER_KIND_AS_NAME) };

static const char *treatment_of(enum hopper_kind kind)
{
	switch (kind) {
	case HOPPER_KIND_OURS:
		return "tagged and checked";
	case HOPPER_KIND_PORT:
		return "carries the frames of hopper";
	case HOPPER_KIND_STACKED:
		return "treated as the interface below it";
	case HOPPER_KIND_LOOPBACK:
		return "stays within the device";
	case HOPPER_KIND_CAN:
		return "carries no IP, and is not checked";
	default:
		return hopper_kind_passes(kind) ? "OPEN, so nothing on it is checked" : "closed";
	}
}

/* What holds with keys and without. */
static void print_device(const struct shell *sh)
{
	STRUCT_SECTION_FOREACH(net_if, iface) {
		enum hopper_kind kind = hopper_kind_of(iface);

		shell_print(sh, "interface %d: %s (%s), %s%s", net_if_get_by_iface(iface),
			    kinds[kind], net_if_get_device(iface)->name, treatment_of(kind),
			    hopper_is_wifi(iface) ? "; EAPOL passes" : "");
	}
	if (IS_ENABLED(CONFIG_NET_SOCKETS_OFFLOAD)) {
		shell_print(sh, "offloaded sockets: OPEN, so nothing on them is checked");
	}
	if (!IS_ENABLED(CONFIG_HOPPER_ENTROPY)) {
		shell_print(sh, "entropy: none, so this image is for tests only");
	}
	if (IS_ENABLED(CONFIG_HOPPER_CRYPTO_CHECK)) {
		shell_print(sh, "crypto: %s", hopper_crypto_fault() ?: "passed its test");
	}
}

static void print_kind_counts(const struct shell *sh)
{
	ARRAY_FOR_EACH(kinds, kind) {
		if (hopper_kind_counts.frames[kind]) {
			shell_print(sh, "%s (%s): %lu", kinds[kind],
				    hopper_kind_passes(kind) ? "open" : "closed",
				    hopper_kind_counts.frames[kind]);
		}
	}
	if (hopper_kind_counts.eapol) {
		shell_print(sh, "eapol: %lu", hopper_kind_counts.eapol);
	}
}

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
	print_device(sh);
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
	print_kind_counts(sh);
	if (IS_ENABLED(CONFIG_HOPPER_TIMING)) {
		shell_print(sh, "cycles receiving: %llu\ncycles sending: %llu",
			    (unsigned long long)hopper_timing.receiving,
			    (unsigned long long)hopper_timing.sending);
	}
	return 0;
}

static int enrol(const struct shell *sh, size_t argc, char **argv)
{
	const char *refusal;

	if (argc > 1 && strcmp(argv[1], "--force")) {
		shell_error(sh, "unknown argument \"%s\": paste the file after the command",
			    argv[1]);
		return -EINVAL;
	}
	shell_print(sh, "Paste the output of `base64 FILE`, then an empty line. Ctrl-C cancels.");
	refusal = hopper_load_paste(sh, argc > 1);
	if (refusal) {
		shell_error(sh, "refused: %s; the keys in force stay", refusal);
		if (strstr(refusal, "damaged") || strstr(refusal, "missing")) {
			shell_print(sh,
				    "If the file is whole, the terminal sent it too fast. Paste it "
				    "more slowly, or raise "
				    "CONFIG_SHELL_BACKEND_SERIAL_RX_RING_BUFFER_SIZE.");
		}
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
SHELL_STATIC_SUBCMD_SET_CREATE(commands,
	SHELL_CMD_ARG(counters, NULL, "Packets that passed, and drops by name", counters, 1, 0),
	SHELL_CMD_ARG(enrol, NULL, "Take a pasted enrolment or bundle [--force]", enrol, 1, 1),
	SHELL_CMD_ARG(forget, NULL, "Remove the keys and the enrolment --force", forget, 1, 1),
	SHELL_CMD_ARG(show, NULL, "The node, its epochs and its controller", show, 1, 0),
	SHELL_SUBCMD_SET_END);
/* clang-format on */

SHELL_CMD_REGISTER(hopper, &commands, "HOPPER's keys and counters", NULL);
