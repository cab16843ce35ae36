// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/state.h"
#include "hopperd/relaying.h"

enum { RECEIVE_BURST = 256, RECEIVE_ROOM = 4 << 20 };

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* The registry comes first, so that its callbacks find the map. */
struct mapped_registry {
	struct registry registry;
	int ends;
};

static bool find_place(struct registry *registry, u32 number, struct relay_place *place)
{
	struct relay_end end;

	if (bpf_map_lookup_elem(((struct mapped_registry *)registry)->ends, &number, &end))
		return false;
	*place = end.place;
	return true;
}

static int put_place(struct registry *registry, u32 number, const struct relay_place *place)
{
	const struct relay_end end = { .place = *place, .heard_at = boot_time() * 1000000 };

	if (bpf_map_update_elem(((struct mapped_registry *)registry)->ends, &number, &end, BPF_ANY))
		return -1;
	warnx("end %u of link %u is at %s, port %u", number & 1, number >> 1,
	      address_text(place->family, place->remote), hopper_get_be(16, place->port));
	return 0;
}

/* It listens on every address, since in a cloud the public one is on no interface. */
static int open_socket(const struct hopper_relay *record)
{
	const int family = address_family(record->address.family), on = 1, room = RECEIVE_ROOM;
	const u16 port = hopper_get_be(16, record->port);
	int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	/* Both families have the port in the same place. */
	union socket_address any = { .ipv6 = { .sin6_family = family, .sin6_port = htons(port) } };

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) &&
	    !(family == AF_INET ? setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on)) :
				  setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on)) ||
					  setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on))) &&
	    !bind(fd, &any.any, sizeof(any)))
		return fd;
	failure_tell(errno, "the relay cannot listen on UDP port %u", port);
	if (fd >= 0)
		close(fd);
	return -1;
}

int relaying_start(struct relaying *relaying, const char *state, const struct hopper_bundle *bundle)
{
	const struct hopper_relay *record = relay_record(bundle->settings);
	struct mapped_registry *mapped;
	struct buffer floors = {};
	struct store store;
	int found;

	if (!record) {
		relay_detach();
		return 0;
	}
	*relaying = (struct relaying){ .state = state, .owner = bundle->summary, .family = record->address.family };
	memcpy(relaying->port, record->port, sizeof(record->port));
	relaying->socket = open_socket(record);
	if (relaying->socket < 0 || relay_load(&relaying->kernel, hopper_get_be(16, record->port)))
		return -1;
	store_peek(&store, state);
	found = store_read_record(&store, &relaying->owner, &relay_floors_kind, &floors);
	store_close(&store);
	if (found < 0)
		return -1;
	mapped = grow(NULL, 0, sizeof(*mapped));
	mapped->ends = relaying->kernel.ends;
	relaying->registry = &mapped->registry;
	relaying->registry->find = find_place;
	relaying->registry->put = put_place;
	registry_start(relaying->registry, record->secret, (const void *)floors.bytes,
		       found ? floors.len / sizeof(struct registry_floor) : 0);
	buffer_wipe(&floors);
	warnx("relaying on UDP port %u", hopper_get_be(16, record->port));
	return 0;
}

static void stop(struct relaying *relaying)
{
	relay_detach();
	relay_close(&relaying->kernel);
	close(relaying->socket);
	sodium_memzero(relaying->registry->secret, sizeof(relaying->registry->secret));
	free(relaying->registry);
	relaying->registry = NULL;
	warnx("stopped relaying");
}

/* The caller holds the lock of the state folder. */
static int store_floors(struct relaying *relaying)
{
	struct registry *registry = relaying->registry;
	struct store store;
	int result;

	if (!registry->floors_have_changed)
		return 0;
	store_peek(&store, relaying->state);
	result = store_write_record(&store, &relaying->owner, &relay_floors_kind, (const u8 *)registry->floors,
				    registry->count * sizeof(*registry->floors));
	store_close(&store);
	registry->floors_have_changed = result;
	return result;
}

int relaying_save(struct relaying *relaying)
{
	struct held current = {};
	struct store store;
	int result = 0;

	if (!relaying->registry)
		return 0;
	store_open(&store, relaying->state);
	if (state_read_current(&store, &current) && relay_record(current.bundle.settings))
		result = store_floors(relaying);
	held_wipe(&current);
	store_close(&store);
	return result;
}

void relaying_sync(struct relaying *relaying, struct hopper_records settings)
{
	const struct hopper_relay *record = relay_record(settings);

	if (relaying->registry &&
	    (!record || sodium_memcmp(record->secret, relaying->registry->secret, sizeof(record->secret))))
		stop(relaying);
	failure_forget();
	if (record && (!relaying->registry || record->address.family != relaying->family ||
		       memcmp(record->port, relaying->port, sizeof(record->port))))
		failure_tell(0, "restart hopperd, so that it can relay on UDP port %u",
			     hopper_get_be(16, record->port));
	if (relaying->registry) {
		relay_attach(&relaying->kernel);
		store_floors(relaying);
	}
	strcpy(relaying->problem, failure_cause());
}

static struct relay_place place_of(const union socket_address *from, const void *arrival)
{
	const struct in6_pktinfo *ipv6 = arrival;
	const struct in_pktinfo *ipv4 = arrival;
	struct relay_place place = { .family = from->any.sa_family == AF_INET ? HOPPER_IPV4 : HOPPER_IPV6 };

	memcpy(place.port, &from->ipv4.sin_port, sizeof(place.port));
	if (place.family == HOPPER_IPV4) {
		memcpy(place.remote, &from->ipv4.sin_addr, sizeof(from->ipv4.sin_addr));
		memcpy(place.local, &ipv4->ipi_addr, sizeof(ipv4->ipi_addr));
		place.ifindex = ipv4->ipi_ifindex;
	} else {
		memcpy(place.remote, &from->ipv6.sin6_addr, sizeof(place.remote));
		memcpy(place.local, &ipv6->ipi6_addr, sizeof(place.local));
		place.ifindex = ipv6->ipi6_ifindex;
	}
	return place;
}

/* An answer goes out with the dial's ancillary data, and so from the address that was dialled. */
void relaying_receive(struct relaying *relaying)
{
	for (int i = 0; relaying->registry && i < RECEIVE_BURST; i++) {
		u8 arrival[CMSG_SPACE(sizeof(struct in6_pktinfo))] __attribute__((aligned(8))) = {};
		struct relay_datagram datagram;
		struct iovec part = { &datagram, sizeof(datagram) };
		union socket_address from;
		struct msghdr message = { .msg_name = &from,
					  .msg_namelen = sizeof(from),
					  .msg_iov = &part,
					  .msg_iovlen = 1,
					  .msg_control = arrival,
					  .msg_controllen = sizeof(arrival) };
		ssize_t len = recvmsg(relaying->socket, &message, MSG_TRUNC);
		enum relay_verdict verdict;
		struct relay_place place;

		if (len < 0)
			return;
		place = place_of(&from, CMSG_DATA((struct cmsghdr *)arrival));
		verdict = registry_answer(relaying->registry, &datagram, len, &place);
		if (verdict != RELAY_FORWARDED)
			relay_count(&relaying->kernel, verdict);
		if (verdict == RELAY_FORWARDED || verdict == RELAY_OLD_KEY)
			sendmsg(relaying->socket, &message, 0);
	}
}

void relaying_write_metrics(const struct relaying *relaying, FILE *page)
{
	u64 counters[RELAY_VERDICTS];

	if (!relaying->registry)
		return;
	relay_read_counters(&relaying->kernel, counters);
	fputs("# HELP hopper_node_relay_packets_total Packets that this relay forwarded, or why it dropped them.\n"
	      "# TYPE hopper_node_relay_packets_total counter\n",
	      page);
	for (int verdict = 0; verdict < RELAY_VERDICTS; verdict++)
		fprintf(page, "hopper_node_relay_packets_total{verdict=\"%s\"} %" PRIu64 "\n",
			relay_verdict_names[verdict], counters[verdict]);
}
