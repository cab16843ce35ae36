// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <ifaddrs.h>
#include <libmnl/libmnl.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/interfaces.h"
#include "datapath/host/host.h"

#define LEASE_LEN (1ull << 44)
#define NEW_INSTANCES_END (1ull << 63)

enum { LEASE_RECORD_LEN = 10, RANDOM_INSTANCE_BITS = 10 };

static const struct record_kind lease_kind = { "lease", "HOPL" }, heads_kind = { "heads", "HOPW" };

int host_open(struct host *host, const struct hopper_summary *next)
{
	bool wants_bpf = next && (next->is_delegate || bpf_backend_preferred);

	*host = (struct host){ .backend = &module_backend };
	if (bpf_backend.open(host, false) ||
	    (!host->has_keys && module_backend.open(host, next && hopper_is_host(next) && !wants_bpf)))
		return -1;
	/* Whichever has keys keeps them: a change of hands would lose the replay windows and the reply state. */
	if (next && !host->has_keys && (wants_bpf || !host->socket))
		host->backend = &bpf_backend;
	if (next && next->is_delegate && host->backend != &bpf_backend)
		return fail(
			"a delegate works in BPF, and the module has this node's keys: run 'hopperctl unload' first");
	return 0;
}

void host_close(struct host *host)
{
	if (host->socket)
		mnl_socket_close(host->socket);
}

bool host_needs_lease(const struct host *host)
{
	return !host->has_keys || host->lease_end - host->highest_sequence < LEASE_LEN / 4;
}

/* Drawn for every lease, whether it needs them or not. */
struct chance {
	u64 first;
	u64 skipped;
	u16 instance;
	u16 other_instance;
};

/*
 * A repeated number would repeat a nonce. A random instance needs nobody's help, and with the installation's number in
 * its top bits, a spare cannot draw the same. Two that do are still far apart.
 */
static void become_new_instance(struct lease *lease, const struct chance *chance, const struct hopper_identity *enrols)
{
	lease->instance = chance->instance;
	if (enrols)
		lease->instance =
			enrols->number << RANDOM_INSTANCE_BITS | chance->instance % (1 << RANDOM_INSTANCE_BITS);
	/* The backend never goes back, nor do receivers' windows if we draw the instance that we were. */
	lease->start = MAX(lease->start, chance->first % (NEW_INSTANCES_END - LEASE_LEN));
}

/* The disk may say that this instance has numbers left which it is about to use, so another takes its place. */
static void leave_stored_instance(struct lease *lease, const struct host *host, const struct chance *chance)
{
	u16 mask = (1 << RANDOM_INSTANCE_BITS) - 1;

	lease->instance ^= 1 + chance->other_instance % mask;
	lease->start = MAX(host->has_keys ? host->lease_end + 1 : 0, chance->first % (NEW_INSTANCES_END - LEASE_LEN));
	lease->end = lease->start + LEASE_LEN;
	lease->start += chance->skipped % (LEASE_LEN / 2);
}

/*
 * Stores where the backend's numbers will end, before it can use them. Returns 1 with a new lease, or 0 if the one in
 * force will do. A disk that fails must not leave the host without keys.
 */
static int take_lease(const struct host *host, const struct store *store, const struct hopper_summary *summary,
		      const struct hopper_identity *enrols, struct lease *lease)
{
	bool renews = enrols || host_needs_lease(host), is_new = enrols, is_readable;
	u8 record[LEASE_RECORD_LEN];
	struct buffer stored;
	struct chance chance;

	*lease = (struct lease){};
	if (getrandom(&chance, sizeof(chance), 0) != sizeof(chance))
		return fail_errno("cannot draw a random number");
	is_readable = store_read_record(store, summary, &lease_kind, &stored) >= 0;
	if (stored.len == sizeof(record))
		*lease = (struct lease){ .instance = hopper_get_be(16, stored.bytes),
					 .start = hopper_get_be(64, stored.bytes + 2) };
	buffer_wipe(&stored);

	if (host->has_keys) {
		lease->instance = host->instance;
		lease->start = MAX(lease->start, host->lease_end);
		renews &= lease->start < UINT64_MAX - LEASE_LEN;
	} else if (!lease->start || lease->start > UINT64_MAX - LEASE_LEN) {
		/* No lease, or no numbers left: become a new instance. */
		is_new = true;
		lease->start = 0;
	}
	if (is_new && renews)
		become_new_instance(lease, &chance, enrols);
	lease->end = lease->start + (renews ? LEASE_LEN : 0);
	/* State folders get cloned. Only a lease that extends the one in force goes on where that is. */
	if (renews && (!host->has_keys || lease->start != host->lease_end))
		lease->start += chance.skipped % (LEASE_LEN / 2);

	hopper_put_be(16, record, lease->instance);
	hopper_put_be(64, record + 2, lease->end);
	if ((!is_readable || store_write_record(store, summary, &lease_kind, record, sizeof(record))) && renews) {
		leave_stored_instance(lease, host, &chance);
		warnx("warning: the sequence lease cannot be stored, so this host sends as the new instance %u",
		      lease->instance);
	}
	return renews;
}

int host_load(struct host *host, const struct store *store, const struct buffer *file,
	      const struct hopper_summary *summary, const struct hopper_identity *enrols, bool force)
{
	struct buffer heads;
	struct lease lease;
	int result = take_lease(host, store, summary, enrols, &lease);

	if (result < 0)
		return -1;
	if (store_read_record(store, summary, &heads_kind, &heads) < 0)
		warnx("warning: packets of the live epochs could be replayed once");
	result = host->backend->load(host, file, result ? &lease : NULL, &heads, force);
	buffer_wipe(&heads);
	return result;
}

int host_save_heads(struct host *host, const struct store *store)
{
	struct buffer heads;
	int result = host->backend->get_heads(host, &heads) ?:
			     store_write_record(store, &host->summary, &heads_kind, heads.bytes, heads.len);

	buffer_wipe(&heads);
	return result;
}

static bool is_ours(const struct hopper_address *addresses, u32 count, bool with_macs, const struct sockaddr *socket)
{
	struct hopper_address address = {};

	if (socket && socket->sa_family == AF_PACKET && with_macs) {
		address.family = HOPPER_ETHERNET;
		memcpy(address.bytes, ((const struct sockaddr_ll *)socket)->sll_addr, 6);
	} else if (socket && socket->sa_family == AF_INET) {
		address.family = HOPPER_IPV4;
		memcpy(address.bytes, &((const struct sockaddr_in *)socket)->sin_addr, 4);
	} else if (socket && socket->sa_family == AF_INET6) {
		address.family = HOPPER_IPV6;
		memcpy(address.bytes, &((const struct sockaddr_in6 *)socket)->sin6_addr, 16);
	}
	for (u32 i = 0; i < count; i++)
		if (!memcmp(&addresses[i], &address, sizeof(address)))
			return true;
	return false;
}

bool interface_is_among(const struct interface_names *names, const char *name)
{
	for (u32 i = 0; i < names->count; i++)
		if (!strcmp(names->names[i], name))
			return true;
	return false;
}

void interface_add(struct interface_names *names, const char *name)
{
	if (names->count < HOPPER_MAX_ADDRESSES && !interface_is_among(names, name))
		snprintf(names->names[names->count++], IF_NAMESIZE, "%s", name);
}

int host_holders(const struct hopper_address *addresses, u32 count, bool with_macs, struct hopper_records settings,
		 struct interface_names *found)
{
	struct ifaddrs *all;

	found->count = 0;
	if (getifaddrs(&all))
		return fail_errno("cannot list the interfaces");
	for (struct ifaddrs *one = all; one; one = one->ifa_next) {
		char name[IF_NAMESIZE];

		/* An IPv4 address may carry a label such as eth0:1. */
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(one->ifa_name, ":"), one->ifa_name);
		if (is_ours(addresses, count, with_macs, one->ifa_addr) ||
		    (!(one->ifa_flags & IFF_LOOPBACK) && name_is_listed(name, settings, HOPPER_RECORD_PROTECTED)))
			interface_add(found, name);
	}
	freeifaddrs(all);
	return 0;
}
