// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/interfaces.h"
#include "base/tc.h"
#include "datapath/bpf/finder.h"
#include "datapath/bpf/objects.h"
#include "datapath/relay_program.h"

#define ENDS "hopper_ends"
#define COUNTERS "hopper_relayed"

enum { HANDLE = 0x4852, MOST_MAPS = 8 };

const struct record_kind relay_floors_kind = { "ends", "HOPR" };
const char *const relay_verdict_names[] = RELAY_VERDICT_NAMES;

/* 0 if the interface has no relay's filter. */
static u32 program_on(const struct link *link)
{
	struct tc_list list;

	if (tc_read(link->index, INGRESS, &list))
		return 0;
	for (u32 i = 0; i < list.count; i++)
		if (list.all[i].handle == HANDLE)
			return list.all[i].program_id;
	return 0;
}

/* A map of another size is another release's. Its ends then dial again. */
static void open_maps(struct relay *relay)
{
	u32 ids[MOST_MAPS], len = sizeof(struct bpf_prog_info);
	struct bpf_prog_info info = { .nr_map_ids = MOST_MAPS, .map_ids = (uintptr_t)ids };

	if (bpf_obj_get_info_by_fd(relay->program, &info, &len))
		return;
	for (u32 i = 0; i < info.nr_map_ids && i < MOST_MAPS; i++) {
		int fd = bpf_map_get_fd_by_id(ids[i]);
		struct bpf_map_info map = objects_map_info(fd);

		if (!strcmp(map.name, ENDS) && map.value_size == sizeof(struct relay_end))
			relay->ends = fd;
		else if (!strcmp(map.name, COUNTERS) && map.max_entries == RELAY_VERDICTS)
			relay->counters = fd;
		else if (fd >= 0)
			close(fd);
	}
}

void relay_find(struct relay *relay)
{
	struct links links;

	*relay = (struct relay){};
	if (list_links(&links))
		return;
	for_each_link(link, &links) {
		u32 id = program_on(link);
		int program = id ? finder_open(id) : -1;

		if (program < 0)
			continue;
		relay->program = program;
		open_maps(relay);
		break;
	}
	free(links.all);
}

static int prepare(struct bpf_object *object, const struct relay *old, u32 port)
{
	struct bpf_map *ends = bpf_object__find_map_by_name(object, ENDS);
	struct bpf_map *counters = bpf_object__find_map_by_name(object, COUNTERS);
	struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");

	errno = ENOENT;
	return !ends || !counters || !constants || bpf_map__set_initial_value(constants, &port, sizeof(port)) ||
	       (old->ends && bpf_map__reuse_fd(ends, old->ends)) ||
	       (old->counters && bpf_map__reuse_fd(counters, old->counters));
}

int relay_load(struct relay *relay, u16 port)
{
	char path[PATH_MAX];
	struct bpf_object *object = objects_open(objects_find(path, "relay.bpf.o"), "eBPF");
	struct relay old;
	int program;

	*relay = (struct relay){};
	if (!object)
		return -1;
	relay_find(&old);
	program = prepare(object, &old, port) || bpf_object__load(object) ?
			  fail_errno("cannot load %s", path) :
			  objects_take_program(object, path, "hopper_relay");
	if (program >= 0)
		*relay = (struct relay){ program, objects_keep(bpf_object__find_map_fd_by_name(object, ENDS)),
					 objects_keep(bpf_object__find_map_fd_by_name(object, COUNTERS)) };
	relay_close(&old);
	bpf_object__close(object);
	return program < 0 ? -1 : 0;
}

int relay_attach(const struct relay *relay)
{
	u32 id = objects_program_info(relay->program).id;
	struct links links;
	int result = 0;

	if (list_links(&links))
		return -1;
	for_each_link(link, &links) {
		u32 found = program_on(link);

		/* A packet that enters at the port of a bridge or a bond is relayed at that device. */
		if (link->master && found)
			tc_remove_filter(link->index, INGRESS, HANDLE);
		if (link->master || found == id)
			continue;
		if (tc_put_program(link->index, INGRESS, HANDLE, relay->program) && errno != ENODEV)
			result = fail_errno("cannot put the relay's filter on %s", link->name);
	}
	free(links.all);
	return result;
}

void relay_detach(void)
{
	struct links links;

	if (list_links(&links))
		return;
	for_each_link(link, &links)
		if (program_on(link))
			tc_remove_filter(link->index, INGRESS, HANDLE);
	free(links.all);
}

void relay_give_way(const struct store *store, const struct hopper_bundle *next)
{
	const struct hopper_relay *old, *new = relay_record(next->settings);
	struct held stored;

	if (state_read_good(store, &stored))
		return;
	old = relay_record(stored.bundle.settings);
	if (old && (!new || sodium_memcmp(old->secret, new->secret, sizeof(old->secret))))
		relay_detach();
	held_wipe(&stored);
}

void relay_close(struct relay *relay)
{
	const int all[] = { relay->program, relay->ends, relay->counters };

	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		if (all[i] > 0)
			close(all[i]);
	*relay = (struct relay){};
}

static int by_number(const void *a, const void *b)
{
	return (int)((const struct relay_entry *)a)->number - (int)((const struct relay_entry *)b)->number;
}

struct relay_entry *relay_read_ends(const struct relay *relay, u32 *count)
{
	struct relay_entry *all = grow(NULL, RELAY_MAX_ENDS, sizeof(*all));

	for (*count = 0; relay->ends && *count < RELAY_MAX_ENDS; ++*count) {
		struct relay_entry *entry = &all[*count];

		if (bpf_map_get_next_key(relay->ends, *count ? &entry[-1].number : NULL, &entry->number) ||
		    bpf_map_lookup_elem(relay->ends, &entry->number, &entry->end))
			break;
	}
	qsort(all, *count, sizeof(*all), by_number);
	return all;
}

u64 relay_silence(const struct relay_end *end)
{
	u64 now = boot_time(), heard_at = end->heard_at / 1000000;

	return now > heard_at ? (now - heard_at) / 1000 : 0;
}

void relay_read_counters(const struct relay *relay, u64 counters[RELAY_VERDICTS])
{
	for (u32 verdict = 0; verdict < RELAY_VERDICTS; verdict++)
		if (!relay->counters || bpf_map_lookup_elem(relay->counters, &verdict, &counters[verdict]))
			counters[verdict] = 0;
}

void relay_count(const struct relay *relay, enum relay_verdict verdict)
{
	u32 key = verdict;
	u64 count = 0;

	bpf_map_lookup_elem(relay->counters, &key, &count);
	count++;
	bpf_map_update_elem(relay->counters, &key, &count, BPF_EXIST);
}
