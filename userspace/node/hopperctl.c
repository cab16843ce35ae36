// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader.h"
#include "show.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
	"Usage: hopperctl COMMAND [--state DIR]\n"
	"\n"
	"  load BUNDLE [--force]  put a bundle's keys in force; --force takes a foreign or older one\n"
	"  show [--json]          what is in force, and the counters\n"
	"  save                   store a host's replay windows, as hopperd does\n"
	"  unload                 forget the keys: a router then passes nothing, and a host is unprotected\n"
	"\n"
	"  --state DIR            where this node keeps its files (" DEFAULT_STATE ")\n"
	"  --help, --version\n";

static const struct option options[] = {
	{ "force", no_argument, NULL, 'f' },	   { "json", no_argument, NULL, 'j' },
	{ "state", required_argument, NULL, 's' }, { "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },	   {},
};

#define misuse(format, ...) errx(EXIT_USAGE, format "; see 'hopperctl --help'", ##__VA_ARGS__)

int main(int argc, char **argv)
{
	const char *state = DEFAULT_STATE, *command;
	bool force = false, json = false, loads, shows;
	int option, result;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			misuse("cannot read the options");
		if (option == 'h' || option == 'V')
			return fputs(option == 'h' ? usage : "hopperctl " HOPPER_RELEASE "\n", stdout) < 0;
		force |= option == 'f';
		json |= option == 'j';
		if (option == 's')
			state = optarg;
	}
	command = optind < argc ? argv[optind++] : "show";
	loads = !strcmp(command, "load");
	shows = !strcmp(command, "show");
	if (!loads && !shows && strcmp(command, "save") && strcmp(command, "unload"))
		misuse("unknown command \"%s\"", command);
	if (loads && optind == argc)
		misuse("load needs a bundle");
	if (optind + loads < argc)
		misuse("unexpected argument \"%s\"", argv[optind + loads]);
	if ((force && !loads) || (json && !shows))
		misuse("%s has no option %s", command, force && !loads ? "--force" : "--json");
	if (geteuid())
		errx(EXIT_FAILURE, "%s needs root", command);

	if (loads)
		result = loader_load(state, argv[optind], force ? LOAD_FORCED : LOAD_BY_HAND);
	else if (shows)
		result = show(json);
	else
		result = !strcmp(command, "save") ? loader_save(state) : loader_unload(state);
	return result < 0 || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
