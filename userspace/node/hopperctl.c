// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bypass.h"
#include "loader.h"
#include "show.h"
#include "stand_in.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
	"Usage: hopperctl COMMAND [--state DIR]\n"
	"\n"
	"  load FILE [--force]    put a bundle or an enrolment in force; --force takes a foreign or older one\n"
	"  enrol FILE [--force]   the same. With --bpf, a host tags in BPF even if the module could be loaded\n"
	"  show [--json]          what is in force, and the counters\n"
	"  bypass --for TIME      drop nothing for a while, such as 90s, 30m or 1h30m; at most 7d\n"
	"  bypass --off           end that\n"
	"  save                   store a host's replay windows, as hopperd does\n"
	"  unload                 forget keys and enrolment: a router passes nothing, a host is unprotected\n"
	"\n"
	"  --state DIR            where this node keeps its files (" DEFAULT_STATE ")\n"
	"  --help, --version\n";

static const struct option options[] = {
	{ "force", no_argument, NULL, 'f' },
	{ "json", no_argument, NULL, 'j' },
	{ "state", required_argument, NULL, 's' },
	{ "help", no_argument, NULL, 'h' },
	{ "for", required_argument, NULL, 't' },
	{ "off", no_argument, NULL, 'o' },
	{ "version", no_argument, NULL, 'V' },
	{ "bpf", no_argument, NULL, 'B' },
	{},
};

#define misuse(format, ...) errx(EXIT_USAGE, format "; see 'hopperctl --help'", ##__VA_ARGS__)

static int load(const char *state, const char *path, bool force)
{
	struct held held;
	int result = loader_load(state, path, force ? LOAD_FORCED : LOAD_BY_HAND, &held);

	if (result > 0)
		warnx("already enrolled with %s; delete it, since it holds this node's first key", path);
	held_wipe(&held);
	return result;
}

/* 0 for --off. */
static u32 bypass_seconds(const char *duration, bool off)
{
	u64 seconds = duration ? duration_parse(duration) : 0;

	if (!duration == !off)
		misuse("bypass needs either --for TIME or --off");
	if (duration && !seconds)
		misuse("\"%s\" is not a time such as 90s, 30m or 1h30m", duration);
	if (seconds > HOPPER_MAX_BYPASS)
		misuse("\"%s\" is too long: a bypass lasts at most 7 days", duration);
	return seconds;
}

int main(int argc, char **argv)
{
	const char *state = DEFAULT_STATE, *command;
	bool force = false, json = false, loads, shows;
	const char *duration = NULL;
	bool off = false, bypasses;
	int option, result;
	u32 seconds;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			misuse("cannot read the options");
		if (option == 'h' || option == 'V')
			return fputs(option == 'h' ? usage : "hopperctl " HOPPER_RELEASE "\n", stdout) < 0;
		force |= option == 'f';
		json |= option == 'j';
		off |= option == 'o';
		stand_in_preferred |= option == 'B';
		if (option == 't')
			duration = optarg;
		if (option == 's')
			state = optarg;
	}
	command = optind < argc ? argv[optind++] : "show";
	loads = !strcmp(command, "load") || !strcmp(command, "enrol");
	shows = !strcmp(command, "show");
	bypasses = !strcmp(command, "bypass");
	if (!loads && !shows && !bypasses && strcmp(command, "save") && strcmp(command, "unload"))
		misuse("unknown command \"%s\"", command);
	if (loads && optind == argc)
		misuse("%s needs a bundle or an enrolment", command);
	if (optind + loads < argc)
		misuse("unexpected argument \"%s\"", argv[optind + loads]);
	if ((force && !loads) || (json && !shows))
		misuse("%s has no option %s", command, force && !loads ? "--force" : "--json");
	if (stand_in_preferred && !loads)
		misuse("%s has no option --bpf", command);
	if ((duration || off) && !bypasses)
		misuse("%s has no option %s", command, off ? "--off" : "--for");
	seconds = bypasses ? bypass_seconds(duration, off) : 0;
	if (geteuid())
		errx(EXIT_FAILURE, "%s needs root", command);

	if (loads)
		result = load(state, argv[optind], force);
	else if (bypasses)
		result = bypass(seconds);
	else if (shows)
		result = show(state, json);
	else
		result = !strcmp(command, "save") ? loader_save(state) : loader_unload(state);
	return result < 0 || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
