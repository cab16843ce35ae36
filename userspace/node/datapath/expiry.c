// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>

#include "base/domain_time.h"
#include "datapath/expiry.h"

/* The flows from `first` up to another port. No two of a bundle overlap. */
struct expiry {
	struct hopper_flow first;
	u16 last_port;
	bool is_received;
};

struct ended {
	struct expiry *all;
	u32 count;
};

enum { LAST_PORT_AT = 8, RECEIVED_AT = 10, FLOW_AT = 11, EXPIRY_LEN = FLOW_AT + sizeof(struct hopper_flow) };

static const u8 *next_due(struct hopper_records *settings, u64 now)
{
	const u8 *record;

	do
		record = hopper_records_next(settings, HOPPER_RECORD_EXPIRY);
	while (record && (hopper_record_len(record) < EXPIRY_LEN || hopper_get_be(64, record) > now));
	return record;
}

u32 expiry_count(struct hopper_records settings, u64 now)
{
	u32 count = 0;

	while (next_due(&settings, now))
		count++;
	return count;
}

/* Equal if the first port of `a` is among those of `b`. */
static int compare(const void *a, const void *b)
{
	const struct expiry *left = a, *right = b;
	struct hopper_flow flow = left->first;
	u16 port = hopper_get_be(16, flow.port);

	memcpy(flow.port, right->first.port, sizeof(flow.port));
	return memcmp(&flow, &right->first, sizeof(flow)) ?:
		       (port > right->last_port) - (port < hopper_get_be(16, right->first.port));
}

static int find_ended(struct ended *ended, struct hopper_records settings, u64 now)
{
	struct expiry *one;
	const u8 *record;

	ended->all = calloc(ended->count, sizeof(*ended->all));
	if (!ended->all)
		return fail_errno("cannot list the flows that have expired");
	for (one = ended->all; (record = next_due(&settings, now)); one++) {
		memcpy(&one->first, record + FLOW_AT, sizeof(one->first));
		one->last_port = hopper_get_be(16, record + LAST_PORT_AT);
		one->is_received = record[RECEIVED_AT];
	}
	qsort(ended->all, ended->count, sizeof(*ended->all), compare);
	return 0;
}

static bool has_ended(const struct ended *ended, const u8 *flow)
{
	struct expiry wanted = {};

	memcpy(&wanted.first, flow, sizeof(wanted.first));
	wanted.first.flags &= ~HOPPER_ENCRYPTED;
	return bsearch(&wanted, ended->all, ended->count, sizeof(*ended->all), compare);
}

static void add_revoked(struct buffer *to, const struct ended *ended, bool is_sealed, u8 form)
{
	u8 header[HOPPER_RECORD_HEADER_LEN];

	hopper_put_be(16, header, HOPPER_RECORD_REVOKED);
	hopper_put_be(16, header + 2, sizeof(struct hopper_flow));
	for (const struct expiry *one = ended->all; one < ended->all + ended->count; one++) {
		struct hopper_flow flow = one->first;

		if (!is_sealed && (form || hopper_has_network(&flow)))
			continue;
		flow.flags |= form;
		/* The parser refuses what has grown too large. */
		for (u32 port = hopper_get_be(16, flow.port);
		     one->is_received && port <= one->last_port && to->len <= HOPPER_BUNDLE_MAX; port++) {
			hopper_put_be(16, flow.port, port);
			buffer_append(to, header, sizeof(header));
			buffer_append(to, &flow, sizeof(flow));
		}
	}
}

/* What was revoked already is left out too, so that no flow is listed twice. */
static void copy_living(struct buffer *to, struct hopper_records records, const struct ended *ended)
{
	for (size_t size; records.next < records.end; records.next += size) {
		const u8 *contents = records.next + HOPPER_RECORD_HEADER_LEN;
		u32 type = hopper_get_be(16, records.next);

		size = HOPPER_RECORD_HEADER_LEN + hopper_record_len(contents);
		if ((type != HOPPER_RECORD_FLOW && type != HOPPER_RECORD_REVOKED && type != HOPPER_RECORD_UNMANAGED) ||
		    !has_ended(ended, contents))
			buffer_append(to, records.next, size);
	}
}

static const char *rewrite(struct held *living, const struct held *whole, const struct ended *ended, bool revokes)
{
	const struct hopper_bundle *bundle = &whole->bundle;
	struct buffer *to = &living->file;
	const u8 *at = bundle->settings.end;

	to->len = 0;
	buffer_append(to, whole->file.bytes, HOPPER_PREAMBLE_LEN);
	copy_living(to, bundle->settings, ended);
	for (u32 i = 0; i < bundle->summary.epoch_count; i++) {
		bool is_sealed = hopper_is_sealed(bundle->summary.epochs[i].params.suite);

		buffer_append(to, at, bundle->records[i].next - at);
		copy_living(to, bundle->records[i], ended);
		if (revokes) {
			add_revoked(to, ended, is_sealed, 0);
			add_revoked(to, ended, is_sealed, HOPPER_ENCRYPTED);
		}
		at = bundle->records[i].end;
	}
	buffer_append(to, at, whole->file.bytes + whole->file.len - at);
	hopper_put_be(32, to->bytes + 8, to->len);
	hopper_put_be(32, to->bytes + to->len - HOPPER_CHECKSUM_LEN,
		      hopper_crc32(to->bytes, to->len - HOPPER_CHECKSUM_LEN));
	return held_parse(living);
}

/* The BPF endpoint's table holds a bundle and the next one side by side. */
static bool outgrows_table(const struct hopper_summary *summary)
{
	u64 entries = summary->address_count + summary->device_count + summary->unready_count;
	struct host host;
	bool in_bpf;

	for (const struct hopper_epoch_summary *one = summary->epochs; one < summary->epochs + HOPPER_LIVE_EPOCHS;
	     one++)
		entries += one->receivers + one->groups + one->flows + one->revoked;
	if (2 * entries <= CONFIG_HOPPER_BPF_ENTRIES)
		return false;
	in_bpf = !host_open(&host, summary) && host.backend == &bpf_backend;
	host_close(&host);
	return in_bpf;
}

static int load_living(const struct store *store, const struct held *held, const struct load *load, u64 now)
{
	struct ended ended = { .count = expiry_count(held->bundle.settings, now) };
	struct held living = { .trial_end = held->trial_end };
	int result;

	if (!ended.count)
		return node_load(store, held, load);
	result = find_ended(&ended, held->bundle.settings, now) ?: buffer_reserve(&living.file);
	if (!result && (rewrite(&living, held, &ended, true) || outgrows_table(&living.bundle.summary))) {
		/* The flows that go on must not be lost for those that have ended. */
		const char *error = rewrite(&living, held, &ended, false);

		warnx("warning: %s has no room to revoke the flows that have expired, so only their senders end them",
		      load->name);
		result = error ? fail("%s: %s", load->name, error) : 0;
	}
	result = result ?: node_load(store, &living, load);
	held_wipe(&living);
	free(ended.all);
	return result;
}

int expiry_load(const struct store *store, const struct held *held, const struct load *load)
{
	const struct hopper_summary *summary = &held->bundle.summary;
	struct hopper_records settings = held->bundle.settings;
	const u8 *issued = hopper_records_next(&settings, HOPPER_RECORD_ISSUED);
	struct domain_time time;
	u64 began = boot_time();

	if (!issued || hopper_record_len(issued) < sizeof(u64))
		return node_load(store, held, load);
	time = domain_time_read(store, summary);
	domain_time_learn(&time, hopper_get_be(64, issued), summary->serial, load->mode == LOAD_FORCED);
	if (load_living(store, held, load, time.now))
		return -1;
	time.now += boot_time() - began;
	domain_time_write(store, summary, &time);
	return 0;
}
