// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Puts keys and programs in place, and stays to follow the controller. Traffic never depends on it. */
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/health.h"
#include "base/rtnl.h"
#include "hopperd/daemon.h"
#include "hopperd/http.h"
#include "hopperd/metrics.h"

#define DEFAULT_METRICS "127.0.0.1:9253"

enum { TICK = 1000, SAVE_INTERVAL = 30000, EXIT_USAGE = 2 };
enum source {
	CONTROL_IPV4,
	CONTROL_IPV6,
	SIGNALS,
	NETWORK,
	STATE,
	KEY_FRAMES,
	JOIN_FRAMES,
	DIALS,
	HEALTH,
	HTTP,
	SOURCES = HTTP + HTTP_SOURCES
};

static const char usage[] =
	"Usage: hopperd [--bundle FILE] [--bpf] [--metrics ADDRESS:PORT] [--object FILE] [--state DIR] [--xdp MODE]\n"
	"\n"
	"  --bundle FILE           load this bundle or enrolment, and again on SIGHUP; otherwise the last good bundle\n"
	"  --bpf                   on a host, tag in BPF even if the module could be loaded\n"
	"  --metrics ADDRESS:PORT  where to serve Prometheus metrics, or off (" DEFAULT_METRICS ")\n"
	"  --object FILE           the XDP object for a router or bridge (the one installed with this program)\n"
	"  --state DIR             where this node keeps its files (" DEFAULT_STATE ")\n"
	"  --xdp MODE              auto, native or generic, for a router's ports; 'lan*=generic' is for some of them\n"
	"  --help, --version\n";

static const struct option options[] = {
	{ "bundle", required_argument, NULL, 'b' },
	{ "metrics", required_argument, NULL, 'm' },
	{ "object", required_argument, NULL, 'o' },
	{ "state", required_argument, NULL, 's' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ "bpf", no_argument, NULL, 'B' },
	{ "xdp", required_argument, NULL, 'x' },
	{},
};

static int open_signals(void)
{
	sigset_t signals;
	int fd;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? fail_errno("cannot wait for signals") : fd;
}

/* Does what is due, and returns the milliseconds until more is. */
static int keep_time(struct daemon *daemon)
{
	static u64 next_tick, next_save;
	u64 now = boot_time(), next, links_next, joining_next;

	if (now >= next_tick) {
		next_tick = now - now % TICK + TICK;
		daemon_check_state(daemon);
		if (daemon->trial_end && now / 1000 >= daemon->trial_end)
			daemon_reload(daemon, NULL);
		countdown_tick(daemon);
		daemon_watch_counting(daemon);
		alarms_collect(&daemon->alarms);
		alarms_tell(&daemon->alarms, daemon->enrolled ? &daemon->client : NULL, now);
	}
	if (now >= next_save) {
		if (next_save && loader_save(daemon->state) > 0)
			daemon_reload(daemon, NULL);
		next_save = now + SAVE_INTERVAL;
	}
	guard_tick(daemon);
	now = boot_time();
	joining_next = joining_tick(daemon, now);
	next = daemon->enrolled ? hopper_client_tick(&daemon->client, now) : next_tick;
	next = MIN(next, joining_next);
	links_next = site_links_tick(&daemon->site_links, now);
	return MAX(MIN(MIN(next, links_next), MIN(next_tick, daemon->guard.due)), now) - now;
}

static void answer_doctor(const struct daemon *daemon, int listener)
{
	struct health health = { .follows = daemon->enrolled,
				 .answered = follow_is_answered(daemon),
				 .silence = (boot_time() - daemon->last_contact) / 1000 };

	snprintf(health.problem, sizeof(health.problem), "%s", follow_problem(daemon) ?: "");
	health_answer(listener, &health);
}

static int run(struct daemon *daemon, struct http *http)
{
	int signals = open_signals(), network = rtnl_open(), health = health_listen();
	struct pollfd sources[SOURCES];
	struct signalfd_siginfo received;

	/* A low port takes a privilege that daemon_start() drops. */
	http_listen(http);
	if (signals < 0 || network < 0 || daemon_start(daemon))
		return EXIT_FAILURE;
	sources[CONTROL_IPV4] = (struct pollfd){ daemon->transport.sockets[0], POLLIN, 0 };
	sources[CONTROL_IPV6] = (struct pollfd){ daemon->transport.sockets[1], POLLIN, 0 };
	sources[SIGNALS] = (struct pollfd){ signals, POLLIN, 0 };
	sources[NETWORK] = (struct pollfd){ network, POLLIN, 0 };
	sources[STATE] = (struct pollfd){ daemon->watcher, POLLIN, 0 };
	sources[KEY_FRAMES] = (struct pollfd){ daemon->site_links.socket, POLLIN, 0 };
	sources[JOIN_FRAMES] = (struct pollfd){ daemon->joining.socket, POLLIN, 0 };
	sources[HEALTH] = (struct pollfd){ health, POLLIN, 0 };

	for (;;) {
		int patience = keep_time(daemon);

		sources[DIALS] = (struct pollfd){ relaying_socket(&daemon->relaying), POLLIN, 0 };
		http_prepare(http, sources + HTTP);
		if (poll(sources, SOURCES, patience) <= 0)
			continue;
		if (sources[STATE].revents)
			daemon_check_state(daemon);
		if (sources[NETWORK].revents) {
			u32 news = rtnl_read_news();

			guard_hear(daemon, news);
			moving_hear(daemon, news);
		}
		if (sources[KEY_FRAMES].revents)
			site_links_receive(&daemon->site_links);
		if (sources[JOIN_FRAMES].revents)
			joining_receive(daemon);
		if (sources[DIALS].revents)
			relaying_receive(&daemon->relaying);
		for (int which = CONTROL_IPV4; which <= CONTROL_IPV6; which++)
			if (sources[which].revents)
				follow_receive(daemon, which);
		if (sources[HEALTH].revents)
			answer_doctor(daemon, health);
		http_serve(http, sources + HTTP);
		if (!sources[SIGNALS].revents || read(signals, &received, sizeof(received)) < 0)
			continue;
		if (received.ssi_signo != SIGHUP) {
			int unsaved = relaying_save(&daemon->relaying);

			return loader_save(daemon->state) < 0 || unsaved ? EXIT_FAILURE : EXIT_SUCCESS;
		}
		loader_save(daemon->state);
		daemon_reload(daemon, daemon->bundle_path);
	}
}

int main(int argc, char **argv)
{
	static struct daemon daemon = { .state = DEFAULT_STATE };
	static struct http http = { .path = "/metrics", .write_page = metrics_write, .subject = &daemon };
	const char *metrics = DEFAULT_METRICS;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			errx(EXIT_USAGE, "cannot read the options; see 'hopperd --help'");
		if (option == 'h' || option == 'V')
			return fputs(option == 'h' ? usage : "hopperd " HOPPER_RELEASE "\n", stdout) < 0;
		if (option == 'x' && !wishes_add(&daemon.wishes, optarg))
			errx(EXIT_USAGE,
			     "--xdp takes auto, native or generic, or one of them after PATTERN=, not \"%s\"", optarg);
		if (option == 'B')
			bpf_backend_preferred = true;
		else if (option == 'm')
			metrics = optarg;
		else if (option != 'x')
			*(option == 'b' ? &daemon.bundle_path :
			  option == 'o' ? &daemon.object_path :
					  &daemon.state) = optarg;
	}
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument \"%s\"; see 'hopperd --help'", argv[optind]);
	if (strcmp(metrics, "off") && !http_set_address(&http, metrics))
		errx(EXIT_USAGE, "--metrics takes off, or an address and port such as %s or [::1]:9253, not \"%s\"",
		     DEFAULT_METRICS, metrics);
	if (geteuid())
		errx(EXIT_FAILURE, "needs root");
	/* A core file would hold keys. */
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
		err(EXIT_FAILURE, "cannot turn core files off");
	return run(&daemon, &http);
}
