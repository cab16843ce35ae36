// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Usage: nodes FOLDER
 * A node for each enrolment in the folder, all on one raw IPv4 socket. Each does what hopperd does, but keeps its key
 * and its bundle in memory, and loads no kernel. Events are printed with the monotonic clock's seconds.
 */
#include <err.h>
#include <glob.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../bench.h"
#include "channel/counts.h"
#include "channel/enrolment.h"
#include "hopperd/datagram.h"
#include "channel/keep.h"

enum { BUNDLE_ROOM = 32 << 10, RECEIVE_ROOM = 64 << 20, TICK = 10, IPV4_LEN = 20, IPV4_DESTINATION_AT = 16 };

struct node {
	struct hopper_client client;
	struct control_keys keys;
	struct hopper_bundle bundle;
	u8 *bytes;
	u64 sequence;
	u32 epoch;
};

/* Apart from the nodes, so that searching and ticking stay within the CPU's cache. */
struct entry {
	u8 address[4];
	u64 due;
	struct node *node;
};

static struct entry *entries;
static size_t count, keyed;
static int raw;

static void *allocate(size_t size)
{
	void *bytes = calloc(1, size);

	if (!bytes)
		err(EXIT_FAILURE, "cannot allocate %zu bytes", size);
	return bytes;
}

static void tell(const char *event)
{
	printf("%s %.3f\n", event, now() / 1e9);
}

static void send_datagram(struct hopper_client *client, const u8 *datagram, size_t len, bool hello_retry)
{
	u8 packet[IPV4_LEN + DATAGRAM_OVERHEAD + HOPPER_MAX_DATAGRAM] = { 0x45, [8] = 64, HOPPER_IP_PROTOCOL };
	struct sockaddr_in to = { .sin_family = AF_INET };
	struct node *node = client->owner;
	const struct control_epoch *epoch;

	node->epoch = (node->epoch + hello_retry) % node->keys.count;
	epoch = &node->keys.epochs[node->epoch];
	memcpy(packet + IPV4_DESTINATION_AT - 4, epoch->flow.sender, 4);
	memcpy(packet + IPV4_DESTINATION_AT, epoch->flow.receiver, 4);
	memcpy(&to.sin_addr, epoch->flow.receiver, 4);
	len = IPV4_LEN + datagram_tag(epoch, 1, node->sequence++, datagram, len, packet + IPV4_LEN);
	if (sendto(raw, packet, len, 0, (struct sockaddr *)&to, sizeof(to)) < 0)
		tell("unsent");
}

static const char *store_key(struct hopper_client *client, const struct hopper_identity *next)
{
	(void)client;
	(void)next;
	return NULL;
}

static bool refuses_flows(const struct hopper_summary *summary)
{
	return summary->epochs[0].revoked || summary->epochs[1].revoked;
}

/* No bundle of the benchmark should be refused, so that ends it. */
static const char *install(struct hopper_client *client, u8 *bytes, size_t *len, u32 trial_seconds)
{
	struct node *node = client->owner;
	const struct hopper_summary *old = &node->bundle.summary;
	const char *error = hopper_bundle_resolve(bytes, len, client->room, node->bytes ? &node->bundle : NULL);
	u8 *copy = memcpy(allocate(*len), bytes, *len);
	struct hopper_bundle next;

	(void)trial_seconds;
	error = error ?: hopper_bundle_parse(&next, copy, *len);
	if (!error && node->bytes && hopper_bundle_succession(old, &next.summary) != HOPPER_SUCCEEDS)
		error = "it does not follow the one in force";
	if (error)
		errx(EXIT_FAILURE, "%s refuses a bundle: %s", old->node, error);
	if (next.summary.epoch_count && !old->epoch_count && ++keyed == count)
		tell("keyed");
	if (refuses_flows(&next.summary) && !refuses_flows(old))
		tell("refusing");
	free(node->bytes);
	node->bytes = copy;
	node->bundle = next;
	node->epoch = 0;
	control_keys_read(&node->keys, &next);
	return NULL;
}

static void describe(struct hopper_client *client, struct hopper_report *report)
{
	static const u64 counters[HOPPER_VERDICT_COUNT];
	const struct node *node = client->owner;
	struct hopper_records settings = node->bundle.settings;

	report->summary = &node->bundle.summary;
	report->counters = counters;
	report->note = hopper_records_next(&settings, HOPPER_RECORD_NOTE);
	report->note_len = report->note ? hopper_record_len(report->note) : 0;
}

/* Every flow is busy in both ways, so each reading has all the counters. */
static void take_poll(struct hopper_client *client, const u8 *message, size_t len)
{
	static struct hopper_read_counter counters[BUNDLE_ROOM / sizeof(struct hopper_flow)];
	const struct node *node = client->owner;
	struct hopper_poll poll = hopper_read_poll(message);
	struct hopper_reading reading = { { .mark = 1 }, poll.place ? poll.reading : now() / 1e6, counters, 0 };
	struct hopper_records records = node->bundle.records[0];
	u8 datagram[HOPPER_MAX_DATAGRAM];

	for (const u8 *record; (record = hopper_records_next(&records, HOPPER_RECORD_FLOW)); reading.count += 2) {
		struct hopper_read_counter *sent = &counters[reading.count], *received = sent + 1;

		*sent = (struct hopper_read_counter){ { .amount = { reading.time, 100 * reading.time } },
						      reading.time };
		memcpy(&sent->counter.name, record, sizeof(sent->counter.name));
		*received = *sent;
		received->counter.name.zero = HOPPER_WAY_RECEIVED;
		received->counter.name.flags ^= HOPPER_REPLY;
		hopper_copy16(received->counter.name.sender, sent->counter.name.receiver);
		hopper_copy16(received->counter.name.receiver, sent->counter.name.sender);
	}
	len = hopper_write_counts(datagram + HOPPER_MESSAGE_AT, poll.number, &reading, 0, poll.place, 0);
	hopper_client_send(client, datagram, len);
}

static void enrol(struct entry *entry, const char *path)
{
	static const struct hopper_client_ops ops = { send_datagram, store_key, install, describe };
	static u8 contents[BUNDLE_ROOM];
	struct node *node = allocate(sizeof(*node));
	u8 *buffer = allocate(BUNDLE_ROOM);
	struct hopper_enrolment enrolment;
	FILE *file = fopen(path, "rb");
	const char *error;

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	error = hopper_enrolment_parse(&enrolment, contents, fread(contents, 1, sizeof(contents), file));
	fclose(file);
	if (error)
		errx(EXIT_FAILURE, "%s: %s", path, error);
	hopper_client_start(&node->client, &ops, node, &enrolment.identity, buffer, BUNDLE_ROOM);
	node->client.take_poll = take_poll;
	install(&node->client, memcpy(buffer, enrolment.bundle, enrolment.bundle_len), &enrolment.bundle_len, 0);
	if (!node->keys.count || node->keys.epochs[0].flow.family != HOPPER_IPV4)
		errx(EXIT_FAILURE, "%s: has no control flow over IPv4", path);
	memcpy(entry->address, node->keys.epochs[0].flow.sender, sizeof(entry->address));
	entry->node = node;
}

static int by_address(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(entries->address));
}

static void enrol_all(const char *folder)
{
	glob_t files;

	if (chdir(folder) || glob("*.enrolment", 0, NULL, &files))
		errx(EXIT_FAILURE, "%s: no enrolments", folder);
	count = files.gl_pathc;
	entries = allocate(count * sizeof(*entries));
	for (size_t i = 0; i < count; i++)
		enrol(&entries[i], files.gl_pathv[i]);
	globfree(&files);
	qsort(entries, count, sizeof(*entries), by_address);
}

static u64 milliseconds(void)
{
	return now() / 1e6;
}

static bool receive(void)
{
	u8 packet[IPV4_LEN + DATAGRAM_OVERHEAD + HOPPER_MAX_DATAGRAM];
	ssize_t len = recv(raw, packet, sizeof(packet), MSG_DONTWAIT);
	struct entry *entry;
	struct reply reply;
	u64 time;

	if (len < 0)
		return false;
	entry = bsearch(packet + IPV4_DESTINATION_AT, entries, count, sizeof(*entries), by_address);
	if (!entry || datagram_untag(&entry->node->keys, packet, len, &reply) != HOPPER_PASSED)
		return true;
	time = milliseconds();
	hopper_client_receive(&entry->node->client, reply.message, reply.len, time);
	entry->due = hopper_client_tick(&entry->node->client, time);
	return true;
}

int main(int argc, char **argv)
{
	const int on = 1, room = RECEIVE_ROOM;

	if (argc != 2)
		errx(2, "usage: nodes FOLDER");
	setlinebuf(stdout);
	raw = socket(AF_INET, SOCK_RAW, HOPPER_IP_PROTOCOL);
	if (raw < 0 || setsockopt(raw, IPPROTO_IP, IP_HDRINCL, &on, sizeof(on)) ||
	    setsockopt(raw, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)))
		err(EXIT_FAILURE, "cannot open a raw socket");
	enrol_all(argv[1]);
	tell("started");
	for (;;) {
		u64 time = milliseconds();

		for (struct entry *entry = entries; entry < entries + count; entry++)
			if (entry->due <= time)
				entry->due = hopper_client_tick(&entry->node->client, milliseconds());
		/* Separate machines would not keep each other's datagrams waiting, so all of those come before a timer.
		 */
		while (receive() || milliseconds() < time + TICK)
			poll(&(struct pollfd){ raw, POLLIN, 0 }, 1, 1);
	}
}
