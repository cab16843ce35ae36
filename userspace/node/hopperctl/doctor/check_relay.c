// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A relay: its program, and the ends that it knows. */
#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/health.h"
#include "datapath/relay_program.h"
#include "hopperctl/doctor/doctor.h"

enum { SILENT_SECONDS = 15 };

/* Connecting looks up the route, and sends nothing. */
static bool lacks_route(const struct relay_place *place)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_scope_id = place->ifindex };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET };
	const bool is_ipv4 = place->family == HOPPER_IPV4;
	void *address = is_ipv4 ? (void *)&ipv4.sin_addr : &ipv6.sin6_addr;
	const struct sockaddr *any = is_ipv4 ? (void *)&ipv4 : &ipv6;
	const socklen_t len = is_ipv4 ? sizeof(ipv4) : sizeof(ipv6);
	int fd = socket(any->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool lacks;

	if (fd < 0)
		return false;
	memcpy(address, place->local, hopper_address_len(place->family));
	lacks = bind(fd, any, len);
	memcpy(address, place->remote, hopper_address_len(place->family));
	lacks = lacks || connect(fd, any, len);
	close(fd);
	return lacks;
}

static void check_ends(struct exam *exam, const struct relay_entry *ends, u32 count)
{
	const char *fix = "run hopperctl doctor at that end";

	for (u32 i = 0; i < count; i++) {
		u32 number = ends[i].number, link = number >> 1, end = number & 1;
		const struct relay_place *place = &ends[i].end.place;
		u32 other = end ? i - 1 : i + 1;

		if (relay_silence(&ends[i].end) > SILENT_SECONDS)
			finding(exam, WARNING, fix, "end %u of link %u has been silent for %" PRIu64 " s", end, link,
				relay_silence(&ends[i].end));
		else if (lacks_route(place))
			finding(exam, PROBLEM, "give this machine its address and a route there",
				"no route leads to end %u of link %u at %s, so its frames are lost", end, link,
				address_text(place->family, place->remote));
		else if (other >= count || ends[other].number != (number ^ 1))
			finding(exam, WARNING, fix, "end %u of link %u has not dialled", !end, link);
	}
}

void check_relay(struct exam *exam)
{
	u32 port = hopper_get_be(16, relay_record(exam->stored.bundle.settings)->port), count;
	u64 counters[RELAY_VERDICTS];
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
	relay_read_counters(&relay, counters);
	if (counters[RELAY_MERGED])
		finding(exam, WARNING, "ethtool -K INTERFACE rx-gro-list off rx-udp-gro-forwarding off",
			"%" PRIu64 " frames were dropped, since an offload had merged them with another link's",
			counters[RELAY_MERGED]);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "it joins the ends of %u link%s", count / 2, count == 2 ? "" : "s");
	free(ends);
	relay_close(&relay);
}
