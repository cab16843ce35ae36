// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Loads keys and stays, to store a host's replay windows and renew its lease. Traffic never depends on it. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader.h"

enum { SAVE_SECONDS = 30, EXIT_USAGE = 2 };

static const char usage[] =
	"Usage: hopperd [--bundle FILE] [--state DIR]\n"
	"\n"
	"  --bundle FILE  load this, and again on SIGHUP; otherwise the last bundle that was loaded\n"
	"  --state DIR    where this node keeps its files (" DEFAULT_STATE ")\n"
	"  --help, --version\n";

static const struct option options[] = {
	{ "bundle", required_argument, NULL, 'b' },
	{ "state", required_argument, NULL, 's' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{},
};

static int load(const char *state, const char *bundle)
{
	if (loader_load(state, bundle, LOAD_UNATTENDED))
		return -1;
	warnx("loaded %s", bundle ?: "the last good bundle");
	return 0;
}

static int run(const char *state, const char *bundle)
{
	const struct timespec interval = { .tv_sec = SAVE_SECONDS };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* A bad file must not leave a node without keys after a restart. */
	if (load(state, bundle) && (!bundle || load(state, NULL)))
		return EXIT_FAILURE;

	for (;;) {
		int received = sigtimedwait(&signals, NULL, &interval), saved = loader_save(state);

		if (received == SIGINT || received == SIGTERM)
			return saved < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
		if (received == SIGHUP)
			load(state, bundle);
		else if (saved > 0)
			load(state, NULL);
	}
}

int main(int argc, char **argv)
{
	const char *state = DEFAULT_STATE, *bundle = NULL;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			errx(EXIT_USAGE, "cannot read the options; see 'hopperd --help'");
		if (option == 'h' || option == 'V')
			return fputs(option == 'h' ? usage : "hopperd " HOPPER_RELEASE "\n", stdout) < 0;
		*(option == 'b' ? &bundle : &state) = optarg;
	}
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument \"%s\"; see 'hopperd --help'", argv[optind]);
	if (geteuid())
		errx(EXIT_FAILURE, "needs root");
	return run(state, bundle);
}
