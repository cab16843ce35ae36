// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/libbpf.h>
#include <unistd.h>

#include "datapath/bpf/objects.h"
#include "datapath/forwarder/forwarder.h"
#include "datapath/forwarder/xdp_object.h"

static const char *const program_names[PROGRAMS] = { "hopper_xdp", "hopper_xdp_frags" };

/* Counters and samples go on where they were, if their layout allows it. */
static int load(struct bpf_object *object, const char *path, const struct xdp *old)
{
	for (int kind = 0; kind < XDP_MAPS; kind++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, xdp_map_names[kind]);

		if (!map)
			return fail("%s is not the XDP object of this version: it has no map %s", path,
				    xdp_map_names[kind]);
		if (bpf_map__set_pin_path(map, NULL) ||
		    (kind != XDP_ROUTER && old->sets[kind].count && bpf_map__reuse_fd(map, old->sets[kind].maps[0].fd)))
			return fail_errno("cannot prepare the map %s", xdp_map_names[kind]);
	}
	return bpf_object__load(object) ? fail_errno("cannot load the XDP object %s", path) : 0;
}

static int take_programs(const struct bpf_object *object, const char *path, struct attachments *attachments)
{
	struct attachments taken = {};

	for (int i = 0; i < PROGRAMS; i++) {
		taken.programs[i] = objects_take_program(object, path, program_names[i]);
		if (taken.programs[i] < 0) {
			while (i--)
				close(taken.programs[i]);
			return -1;
		}
		taken.ids[i] = objects_program_info(taken.programs[i]).id;
	}
	*attachments = taken;
	return 0;
}

static int change_over(const struct bpf_object *object, const char *path, const struct xdp *old, int keys,
		       struct attachments *attachments)
{
	int router = bpf_object__find_map_fd_by_name(object, xdp_map_names[XDP_ROUTER]), result;

	if (forwarder_point(router, keys) || take_programs(object, path, attachments))
		return -1;
	/* Pointing again waits for the packets that are still in the old programs, whose keys then go. */
	result = attach_upgrade(attachments) ?: forwarder_point(router, keys) ?: forwarder_swap(old, NO_KEYS);
	for (int kind = 0; kind < XDP_MAPS; kind++)
		result |= xdp_pin(bpf_object__find_map_fd_by_name(object, xdp_map_names[kind]), xdp_map_names[kind]);
	xdp_pin_keys(keys);
	return result;
}

int xdp_object_install(const char *path, const struct hopper_bundle *bundle, struct attachments *attachments)
{
	struct bpf_object *object;
	char found[PATH_MAX];
	struct xdp old = {};
	int keys, result;

	path = path ?: objects_choose(found, "hopper");
	object = objects_open(path, "XDP");
	if (!object)
		return -1;
	result = xdp_prepare_pins(&old) ?: xdp_find_attached(&old) ?: xdp_find_pinned(&old);
	result = result ?: load(object, path, &old);
	/* From here on, it would only repeat each driver's word that it has no native mode. */
	libbpf_set_print(NULL);
	keys = result ?: forwarder_prepare(bundle);
	result = keys < 0 ? -1 : change_over(object, path, &old, keys, attachments);
	if (keys >= 0)
		close(keys);
	xdp_close(&old);
	bpf_object__close(object);
	return result;
}
