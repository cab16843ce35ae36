// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/failure.h"
#include "datapath/bpf/objects.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/veth.h"

enum { MAX_PROGRAM_MAPS = 32 };

struct endpoint endpoint;

static const char *const map_names[ENDPOINT_MAPS] = {
	"hopper_endpoint", "hopper_entries", "hopper_inbound", "hopper_windows", "hopper_sent",
	"hopper_requests", "hopper_cut",     "hopper_tally",   "hopper_samples", "hopper_holes",
};
static const char *const program_names[ENDPOINT_PROGRAMS] = { "hopper_enter",  "hopper_guard",	"hopper_check",
							      "hopper_divert", "hopper_shield", "hopper_conceal",
							      "hopper_tag" };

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

void endpoint_find(void)
{
	u32 map_ids[MAX_PROGRAM_MAPS], id = endpoint.maps[MAP_STATE] || !is_privileged() ? 0 : veth_program_id();
	struct bpf_prog_info info = { .nr_map_ids = MAX_PROGRAM_MAPS, .map_ids = (uintptr_t)map_ids };
	int program = id ? bpf_prog_get_fd_by_id(id) : -1;
	u32 len = sizeof(info);

	if (program < 0)
		return;
	if (!bpf_obj_get_info_by_fd(program, &info, &len))
		for (u32 i = 0; i < info.nr_map_ids && i < MAX_PROGRAM_MAPS; i++)
			adopt_map(bpf_map_get_fd_by_id(map_ids[i]));
	endpoint.tuned = objects_calls_kfuncs(program);
	close(program);
	endpoint.state = map_state(endpoint.maps[MAP_STATE]);
	if (endpoint.state && endpoint.state->format != HOPPER_ENDPOINT_FORMAT)
		unmap_state();
}

/* Entries mean nothing without the state whose generations they are of. */
static bool fits(enum endpoint_map kind, const struct bpf_map *map)
{
	struct bpf_map_info old = objects_map_info(endpoint.maps[kind]);

	return endpoint.maps[kind] && (endpoint.state || kind > MAP_ENTRIES) && old.type == bpf_map__type(map) &&
	       old.key_size == bpf_map__key_size(map) && old.value_size == bpf_map__value_size(map);
}

static int load(struct bpf_object *object, const char *path)
{
	for (int kind = 0; kind < ENDPOINT_MAPS; kind++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, map_names[kind]);

		if (!map || (kind == MAP_STATE && bpf_map__value_size(map) != sizeof(struct hopper_endpoint)))
			return fail("%s and this program are from different builds of HOPPER", path);
		if (fits(kind, map) && bpf_map__reuse_fd(map, endpoint.maps[kind]))
			return fail_errno("cannot prepare the map %s", map_names[kind]);
	}
	return bpf_object__load(object) ? fail_errno("cannot load the endpoint object %s", path) : 0;
}

static int take(const struct bpf_object *object, const char *path)
{
	endpoint_forget();
	for (int i = 0; i < ENDPOINT_PROGRAMS; i++) {
		endpoint.programs[i] = objects_take_program(object, path, program_names[i]);
		if (endpoint.programs[i] < 0)
			return -1;
	}
	for (int kind = 0; kind < ENDPOINT_MAPS; kind++) {
		endpoint.maps[kind] = objects_keep(bpf_object__find_map_fd_by_name(object, map_names[kind]));
		if (bpf_prog_bind_map(endpoint.programs[HOOK_TAG], endpoint.maps[kind], NULL))
			return fail_errno("cannot keep the map %s", map_names[kind]);
	}
	endpoint.state = map_state(endpoint.maps[MAP_STATE]);
	if (!endpoint.state)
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
	object = objects_open(objects_find(path, "endpoint.bpf.o"), "endpoint");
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
