// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/failure.h"
#include "base/tc.h"
#include "datapath/bpf/finder.h"
#include "datapath/bpf/kernel.h"
#include "datapath/bpf/objects.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/veth.h"

enum { MAX_PROGRAM_MAPS = 32 };

struct endpoint endpoint;

static const char *const map_names[ENDPOINT_MAPS] = {
	"hopper_endpoint", "hopper_entries",  "hopper_inbound", "hopper_windows", "hopper_sent",
	"hopper_requests", "hopper_cut",      "hopper_tally",	"hopper_samples", "hopper_holes",
	"hopper_prefixes", "hopper_untagged", "hopper_crowd",	"hopper_meter",	  "hopper_slots",
};
static const char *const program_names[ENDPOINT_PROGRAMS] = { "hopper_enter",  "hopper_guard",	"hopper_check",
							      "hopper_divert", "hopper_shield", "hopper_conceal",
							      "hopper_carry",  "hopper_tag" };

/* Looking programs up, and loading them, take capabilities that hopperd drops. */
static bool is_privileged(void)
{
	return objects_access == ACCESS_BY_ID || objects_access == ACCESS_UPGRADING;
}

static struct hopper_endpoint *map_state(int map)
{
	void *state = MAP_FAILED;

	if (map > 0 && objects_map_info(map).value_size == sizeof(struct hopper_endpoint))
		state = mmap(NULL, sizeof(struct hopper_endpoint), PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
	return state == MAP_FAILED ? NULL : state;
}

static void unmap_state(void)
{
	if (endpoint.state)
		munmap(endpoint.state, sizeof(*endpoint.state));
	endpoint.state = NULL;
}

static void adopt_map(int map)
{
	struct bpf_map_info info = objects_map_info(map);

	for (int kind = 0; kind < ENDPOINT_MAPS; kind++)
		if (!strcmp(info.name, map_names[kind]) && !endpoint.maps[kind])
			endpoint.maps[kind] = objects_keep(map);
	close(map);
}

struct attached {
	enum endpoint_program kind;
	u32 map_ids[MAX_PROGRAM_MAPS];
	u32 map_count;
	bool tuned;
};

/* Sets errno, to ENOENT for a program that is no endpoint's. */
static int look_up(u32 id, struct attached *found)
{
	struct bpf_prog_info info = { .nr_map_ids = MAX_PROGRAM_MAPS, .map_ids = (uintptr_t)found->map_ids };
	int program = finder_open(id);
	u32 len = sizeof(info);

	if (program < 0)
		return -1;
	bpf_obj_get_info_by_fd(program, &info, &len);
	for (found->kind = 0; found->kind < ENDPOINT_PROGRAMS && strcmp(info.name, program_names[found->kind]);)
		found->kind++;
	found->map_count = info.nr_map_ids < MAX_PROGRAM_MAPS ? info.nr_map_ids : MAX_PROGRAM_MAPS;
	found->tuned = !endpoint.state && objects_calls_kfuncs(program);
	close(program);
	errno = ENOENT;
	return found->kind == NO_PROGRAM ? -1 : 0;
}

static bool is_on_our_maps(const struct attached *program)
{
	u32 state = objects_map_info(endpoint.maps[MAP_STATE]).id;

	for (u32 i = 0; i < program->map_count; i++)
		if (program->map_ids[i] == state)
			return true;
	return false;
}

enum kinship endpoint_kinship(u32 id, enum endpoint_program kind)
{
	struct attached found;

	for (enum endpoint_program own = 0; id && own < ENDPOINT_PROGRAMS; own++)
		if (endpoint.ids[own] == id)
			return own == kind ? KINSHIP_SAME : KINSHIP_OTHER;
	if (!id || look_up(id, &found))
		return !id || errno == ENOENT ? KINSHIP_NONE : KINSHIP_UNKNOWN;
	return found.kind == kind && is_on_our_maps(&found) ? KINSHIP_SAME : KINSHIP_OTHER;
}

static bool find_on(const struct link *link, struct attached *found)
{
	struct tc_list list;

	for (enum direction direction = INGRESS; link && direction <= EGRESS; direction++)
		for (u32 i = 0, count = tc_read(link->index, direction, &list) ? 0 : list.count; i < count; i++)
			if (!look_up(list.all[i].program_id, found))
				return true;
	return false;
}

/* In release 0.1.0 only the program on the veth pair holds every map. */
static bool find_attached(struct attached *found)
{
	struct links links;
	bool is_found;

	if (list_links(&links))
		return false;
	is_found = find_on(link_by_name(&links, VETH_OUT), found);
	for_each_link(link, &links)
		is_found = is_found || find_on(link, found);
	free(links.all);
	return is_found;
}

void endpoint_find(void)
{
	struct attached found;

	if (endpoint.maps[MAP_STATE] || !is_privileged() || !find_attached(&found))
		return;
	for (u32 i = 0; i < found.map_count; i++)
		adopt_map(bpf_map_get_fd_by_id(found.map_ids[i]));
	endpoint.tuned = found.tuned;
	endpoint.state = map_state(endpoint.maps[MAP_STATE]);
	if (endpoint.state && endpoint.state->format != HOPPER_ENDPOINT_FORMAT)
		unmap_state();
}

void endpoint_forget_if_replaced(void)
{
	struct attached found;

	if (endpoint.state && find_attached(&found) && !is_on_our_maps(&found))
		endpoint_forget();
}

/* Entries mean nothing without the state whose generations they are of. */
static bool fits(enum endpoint_map kind, const struct bpf_map *map)
{
	struct bpf_map_info old = objects_map_info(endpoint.maps[kind]);

	return endpoint.maps[kind] && (endpoint.state || kind > MAP_ENTRIES) && old.type == bpf_map__type(map) &&
	       old.key_size == bpf_map__key_size(map) && old.value_size == bpf_map__value_size(map);
}

/*
 * Packets add to these tables. The kernel takes a new entry from a small reserve, which a real-time kernel refills in a
 * thread that any sender of higher priority can hold up. So there the tables are smaller, and have all their memory.
 */
static int preallocate(struct bpf_object *object)
{
	static const u32 sizes[ENDPOINT_MAPS] = {
		[MAP_INBOUND] = CONFIG_HOPPER_BPF_ENTRIES / 4,
		[MAP_WINDOWS] = CONFIG_HOPPER_BPF_ENTRIES / 4,
		[MAP_SENT] = CONFIG_HOPPER_BPF_ENTRIES / 2,
		[MAP_HOLES] = CONFIG_HOPPER_BPF_ENTRIES / 64,
	};

	for (int kind = 0; kind < ENDPOINT_MAPS; kind++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, map_names[kind]);

		if (sizes[kind] &&
		    (!map || bpf_map__set_max_entries(map, sizes[kind]) || bpf_map__set_map_flags(map, 0)))
			return -1;
	}
	return 0;
}

/* See bpf/spaces.h. The flag has a section of its own. */
static int prepare_for_preemption(struct bpf_object *object)
{
	struct bpf_map *flag = bpf_object__find_map_by_name(object, HOPPER_PREEMPTIBLE_SECTION);
	struct bpf_map *work = bpf_object__find_map_by_name(object, "hopper_work");
	const bool is_preemptible = true;

	return !flag || !work || bpf_map__set_initial_value(flag, &is_preemptible, sizeof(is_preemptible)) ||
	       bpf_map__set_max_entries(work, HOPPER_SPACES) || preallocate(object);
}

static int load(struct bpf_object *object, const char *path)
{
	if (kernel_is_real_time() && prepare_for_preemption(object))
		return fail("%s is from a release of HOPPER that is not safe on a real-time kernel", path);
	for (int kind = 0; kind < ENDPOINT_MAPS; kind++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, map_names[kind]);

		if (!map || (kind == MAP_STATE && bpf_map__value_size(map) != sizeof(struct hopper_endpoint)))
			return fail("%s and this program are from different builds of HOPPER", path);
		if (fits(kind, map) && bpf_map__reuse_fd(map, endpoint.maps[kind]))
			return fail_errno("cannot prepare the map %s", map_names[kind]);
	}
	return bpf_object__load(object) ? fail_errno("cannot load the endpoint object %s", path) : 0;
}

/* A table that was taken over keeps its secret, and with that its notes. */
static int seed_crowd(void)
{
	struct hopper_crowd *crowd =
		mmap(NULL, sizeof(crowd->secret), PROT_READ | PROT_WRITE, MAP_SHARED, endpoint.maps[MAP_CROWD], 0);
	bool has_failed;

	if (crowd == MAP_FAILED)
		return -1;
	has_failed = !crowd->secret[0] && getrandom(crowd->secret, sizeof(crowd->secret), 0) < 0;
	munmap(crowd, sizeof(crowd->secret));
	return -has_failed;
}

static int take(const struct bpf_object *object, const char *path)
{
	endpoint_forget();
	for (int i = 0; i < ENDPOINT_PROGRAMS; i++) {
		endpoint.programs[i] = objects_take_program(object, path, program_names[i]);
		if (endpoint.programs[i] < 0)
			return -1;
		endpoint.ids[i] = objects_program_info(endpoint.programs[i]).id;
	}
	for (int kind = 0; kind < ENDPOINT_MAPS; kind++) {
		endpoint.maps[kind] = objects_keep(bpf_object__find_map_fd_by_name(object, map_names[kind]));
		for (int i = 0; i < ENDPOINT_PROGRAMS; i++)
			if (bpf_prog_bind_map(endpoint.programs[i], endpoint.maps[kind], NULL))
				return fail_errno("cannot keep the map %s", map_names[kind]);
	}
	endpoint.state = map_state(endpoint.maps[MAP_STATE]);
	if (!endpoint.state || seed_crowd())
		return fail_errno("cannot map the endpoint's state");
	endpoint.state->format = HOPPER_ENDPOINT_FORMAT;
	endpoint.tuned = objects_calls_kfuncs(endpoint.programs[HOOK_TAG]);
	endpoint.is_new = true;
	return 0;
}

int endpoint_load_object(void)
{
	struct bpf_object *object;
	char path[PATH_MAX];
	int result;

	if (endpoint.programs[HOOK_TAG] > 0)
		return 0;
	if (!is_privileged())
		return fail("this node now needs the BPF endpoint: restart hopperd, so that it can load that");
	object = objects_open(objects_choose(path, "endpoint"), "endpoint");
	result = object ? load(object, path) : -1;
	if (!result && take(object, path)) {
		endpoint_forget();
		result = -1;
	}
	libbpf_set_print(NULL);
	bpf_object__close(object);
	return result;
}

void endpoint_forget(void)
{
	unmap_state();
	for (int kind = 0; kind < ENDPOINT_MAPS; kind++)
		if (endpoint.maps[kind] > 0)
			close(endpoint.maps[kind]);
	for (int i = 0; i < ENDPOINT_PROGRAMS; i++)
		if (endpoint.programs[i] > 0)
			close(endpoint.programs[i]);
	endpoint = (struct endpoint){};
}
