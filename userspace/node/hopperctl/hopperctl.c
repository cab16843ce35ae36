// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "datapath/bypass.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/loader.h"
#include "datapath/survey.h"
#include "hopperctl/doctor/doctor.h"
#include "hopperctl/drop_list.h"
#include "hopperctl/join.h"
#include "hopperctl/show.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
	"Usage: hopperctl COMMAND [--state DIR]\n"
	"\n"
	"  load FILE [--force]           put a bundle or an enrolment in force; --force takes a foreign or older one\n"
	"  enrol FILE [--force]          the same. With --bpf, a host tags in BPF even if the module could be loaded\n"
	"  join [KEY] [--for TIME]       get an enrolment from the controller that has this public key, through a greeter\n"
	"                                nearby. It also takes --bpf and --force. With --certificate FILE and --key FILE, it\n"
	"                                shows a maker's certificate. With --new-key, it replaces this machine's key pair\n"
	"  fingerprint [--new-key]       print what the policy's 'joining' calls this machine's key, which it makes if need be\n"
	"  show [--json]                 what is in force, and the counters\n"
	"  drops [--follow] [--json]     the flows that were dropped, and why; --follow prints new ones as they come\n"
	"  doctor [--for TIME] [--json]  look for faults and say how to mend them; it watches drops for TIME (1s)\n"
	"  bypass --for TIME             let failed packets through, such as for 90s, 30m or 1h30m; at most 7d\n"
	"  bypass --off                  end that\n"
	"  save                          store a host's replay windows, as hopperd does\n"
	"  unload                        forget keys and enrolment: a router passes nothing, a host is unprotected\n"
	"\n"
	"  --state DIR                   where this node keeps its files (" DEFAULT_STATE ")\n"
	"  --help, --version\n";

/* The first few are for some commands only. */
enum option_id { FORCE, BPF, JSON, FOLLOW, FOR, OFF, CERTIFICATE, KEY, NEW_KEY, STATE, VERSION, OPTIONS, HELP = 'h' };

static const struct option options[] = {
	[FORCE] = { "force", no_argument, NULL, FORCE },
	[BPF] = { "bpf", no_argument, NULL, BPF },
	[JSON] = { "json", no_argument, NULL, JSON },
	[FOLLOW] = { "follow", no_argument, NULL, FOLLOW },
	[FOR] = { "for", required_argument, NULL, FOR },
	[OFF] = { "off", no_argument, NULL, OFF },
	[CERTIFICATE] = { "certificate", required_argument, NULL, CERTIFICATE },
	[KEY] = { "key", required_argument, NULL, KEY },
	[NEW_KEY] = { "new-key", no_argument, NULL, NEW_KEY },
	[STATE] = { "state", required_argument, NULL, STATE },
	[VERSION] = { "version", no_argument, NULL, VERSION },
	{ "help", no_argument, NULL, HELP },
	{},
};

struct request {
	const char *given[OPTIONS]; /* each option's argument, "" if it takes none, or null */
	const char *operand;
	u32 seconds;
};

#define misuse(format, ...) errx(EXIT_USAGE, format "; see 'hopperctl --help'", ##__VA_ARGS__)

/* A port may yet appear, and a forwarder's verifier is attached afterwards. An open port that is there is a failure. */
static int confirm_protection(const char *state, const struct held *held)
{
	struct survey survey = {};
	struct store store;
	struct node node;
	int result;

	/* hopperd cannot reach maps that we have made, and answers by loading the keys into its own, under this lock.
	 */
	store_open(&store, state);
	endpoint_forget_if_replaced();
	result = node_open(&node, NULL);
	node.forwards = false;
	result = result ?: survey_take(&survey, &node, held->bundle.settings);
	for (const struct fault *fault = survey.faults.all; fault < survey.faults.all + survey.faults.count; fault++) {
		if (fault->kind == FAULT_OPEN || fault->kind == FAULT_CUT)
			result = fail("%s", fault->text);
		else if (node.host.summary.is_delegate)
			warnx("warning: %s", fault->text);
	}
	if (result)
		warnx("the keys are loaded and stored, but they do not protect this node yet");
	survey_close(&survey);
	node_close(&node);
	store_close(&store);
	return result;
}

static int run_load(const struct request *request)
{
	struct held held;
	int result;

	bpf_backend_preferred = request->given[BPF];
	result = loader_load(request->given[STATE], request->operand,
			     request->given[FORCE] ? LOAD_FORCED : LOAD_BY_HAND, &held);
	if (result > 0)
		warnx("already enrolled with %s; delete it, since it holds this node's first key", request->operand);
	if (result >= 0)
		result = confirm_protection(request->given[STATE], &held);
	held_wipe(&held);
	return result;
}

static int run_join(const struct request *request)
{
	const struct join_wish wish = { .state = request->given[STATE],
					.controller = request->operand,
					.certificate = request->given[CERTIFICATE],
					.key = request->given[KEY],
					.seconds = request->seconds,
					.new_key = request->given[NEW_KEY],
					.force = request->given[FORCE] };
	struct held held = {};
	int result;

	if (!wish.certificate != !wish.key)
		misuse("--certificate and --key go together; they may name the same file");
	bpf_backend_preferred = request->given[BPF];
	result = join(&wish, &held) ?: confirm_protection(wish.state, &held);
	held_wipe(&held);
	return result;
}

static int run_fingerprint(const struct request *request)
{
	return join_print_fingerprint(request->given[STATE], request->given[NEW_KEY]);
}

static int run_show(const struct request *request)
{
	return show(request->given[STATE], request->given[JSON]);
}

static int run_drops(const struct request *request)
{
	return (request->given[FOLLOW] ? drop_list_follow : drop_list_print)(request->given[JSON]);
}

static int run_doctor(const struct request *request)
{
	return doctor(request->given[STATE], request->given[FOR] ? request->seconds : 1, request->given[JSON]);
}

static int run_bypass(const struct request *request)
{
	return bypass(request->seconds);
}

static int run_save(const struct request *request)
{
	return loader_save(request->given[STATE]);
}

static int run_unload(const struct request *request)
{
	return loader_unload(request->given[STATE]);
}

static const struct command {
	const char *name;
	int (*run)(const struct request *request);
	u32 options;
} commands[] = {
	{ "load", run_load, 1 << FORCE | 1 << BPF },
	{ "enrol", run_load, 1 << FORCE | 1 << BPF },
	{ "join", run_join, 1 << FORCE | 1 << BPF | 1 << FOR | 1 << CERTIFICATE | 1 << KEY | 1 << NEW_KEY },
	{ "fingerprint", run_fingerprint, 1 << NEW_KEY },
	{ "show", run_show, 1 << JSON },
	{ "drops", run_drops, 1 << JSON | 1 << FOLLOW },
	{ "doctor", run_doctor, 1 << JSON | 1 << FOR },
	{ "bypass", run_bypass, 1 << FOR | 1 << OFF },
	{ "save", run_save, 0 },
	{ "unload", run_unload, 0 },
	{},
};

static const struct command *find_command(const char *name)
{
	for (const struct command *command = commands; command->name; command++)
		if (!strcmp(command->name, name))
			return command;
	misuse("unknown command \"%s\"", name);
}

/* 0 without --for. */
static u32 read_seconds(const struct command *command, const struct request *request)
{
	const char *duration = request->given[FOR];
	u64 seconds = duration ? duration_parse(duration) : 0;
	bool bypasses = command->run == run_bypass;

	if (bypasses && !duration == !request->given[OFF])
		misuse("bypass needs either --for TIME or --off");
	if (duration && !seconds && (command->run != run_doctor || strcmp(duration, "0s")))
		misuse("\"%s\" is not a time such as 90s, 30m or 1h30m", duration);
	if (seconds > HOPPER_MAX_BYPASS)
		misuse("\"%s\" is too long: a %s lasts at most 7 days", duration,
		       command->run == run_doctor ? "watch" : command->name);
	return seconds;
}

int main(int argc, char **argv)
{
	struct request request = { .given[STATE] = DEFAULT_STATE };
	const struct command *command;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			misuse("cannot read the options");
		if (option == HELP || option == VERSION)
			return fputs(option == HELP ? usage : "hopperctl " HOPPER_RELEASE "\n", stdout) < 0;
		request.given[option] = optarg ?: "";
	}
	command = find_command(optind < argc ? argv[optind++] : "show");
	if (command->run == run_load && !(request.operand = argv[optind++]))
		misuse("%s needs a bundle or an enrolment", command->name);
	if (command->run == run_join && optind < argc)
		request.operand = argv[optind++];
	if (optind < argc)
		misuse("unexpected argument \"%s\"", argv[optind]);
	for (option = 0; option < STATE; option++)
		if (request.given[option] && !(command->options >> option & 1))
			misuse("%s has no option --%s", command->name, options[option].name);
	request.seconds = read_seconds(command, &request);
	if (geteuid())
		errx(EXIT_FAILURE, "%s needs root", command->name);
	return command->run(&request) < 0 || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
