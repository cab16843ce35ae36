// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "router.h"
#include "datapath/bpf/finder.h"
#include "datapath/forwarder/xdp.h"

#define BPF_FS "/sys/fs/bpf"
#define IP_PINS BPF_FS "/tc/globals"
#define COPIES_MAP "hopper_copies"
#define KEYS_MAP "hopper_keys"
#define PROGRAM_PREFIX "hopper_xdp"

enum { MAX_PROGRAM_MAPS = 16, PIN_SIZE = 64 };

const char *const xdp_map_names[XDP_MAPS] = { "hopper_router", "hopper_counters", "hopper_drops", "hopper_bypass" };

/* Where ip pins them, where newer versions of it do, and where libbpf does. */
static const char *const pin_folders[] = { IP_PINS, BPF_FS "/xdp/globals", BPF_FS, NULL };
static struct xdp remembered;

/* Keeps the map if it is one of ours that we do not have yet, and closes it otherwise. */
static int adopt_map(struct xdp *xdp, int fd)
{
	static const u32 value_sizes[XDP_MAPS] = { sizeof(u32), sizeof(struct hopper_counters),
						   sizeof(struct hopper_drops), sizeof(u64) };
	struct bpf_map_info info;
	struct map_set *set;
	u32 kind = 0;

	if (fd < 0)
		return fail_errno("cannot open a BPF map");
	info = objects_map_info(fd);
	if (!info.id) {
		failure_tell(errno, "cannot open a BPF map");
		close(fd);
		return -1;
	}
	while (kind < XDP_MAPS && strcmp(info.name, xdp_map_names[kind]))
		kind++;
	if (kind == XDP_MAPS)
		return close(fd);
	set = &xdp->sets[kind];
	for (u32 i = 0; i < set->count; i++)
		if (set->maps[i].id == info.id)
			return close(fd);
	if (info.value_size != value_sizes[kind]) {
		close(fd);
		return objects_access == ACCESS_UPGRADING ?
			       0 :
			       fail("the map %s is from another version of HOPPER", info.name);
	}
	set->maps = grow(set->maps, set->count, sizeof(*set->maps));
	set->maps[set->count].id = info.id;
	set->maps[set->count++].fd = fd;
	return 0;
}

static bool is_ours(const struct bpf_prog_info *info)
{
	return !strncmp(info->name, PROGRAM_PREFIX, strlen(PROGRAM_PREFIX));
}

int xdp_open_program(u32 id, bool *frags)
{
	int program = finder_open(id);
	struct bpf_prog_info info;

	if (program < 0)
		return -1;
	info = objects_program_info(program);
	if (is_ours(&info)) {
		*frags = strcmp(info.name, PROGRAM_PREFIX);
		return program;
	}
	close(program);
	errno = ENOENT;
	return -1;
}

static int adopt_program(struct xdp *xdp, const char *interface, u32 id, bool is_generic)
{
	u32 map_ids[MAX_PROGRAM_MAPS];
	struct bpf_prog_info info = { .nr_map_ids = MAX_PROGRAM_MAPS, .map_ids = (uintptr_t)map_ids };
	int program = bpf_prog_get_fd_by_id(id), result = 0;
	u32 len = sizeof(info);

	if (program < 0)
		return errno == ENOENT ? 0 : fail_errno("cannot open the XDP program on %s", interface);
	if (!bpf_obj_get_info_by_fd(program, &info, &len) && is_ours(&info)) {
		struct xdp_interface found = { .tuned = objects_calls_kfuncs(program),
					       .is_generic = is_generic,
					       .has_frags = strcmp(info.name, PROGRAM_PREFIX) };
		bool current = false;

		snprintf(found.name, sizeof(found.name), "%s", interface);
		xdp->interfaces = grow(xdp->interfaces, xdp->interface_count, sizeof(found));
		xdp->interfaces[xdp->interface_count++] = found;
		for (u32 i = 0; !result && i < info.nr_map_ids && i < MAX_PROGRAM_MAPS; i++) {
			int map = bpf_map_get_fd_by_id(map_ids[i]);

			current |= map >= 0 && !strcmp(objects_map_info(map).name, COPIES_MAP);
			result = adopt_map(xdp, map);
		}
		xdp->outdated |= !current;
	}
	close(program);
	return result;
}

static int adopt_remembered(struct xdp *xdp)
{
	xdp->outdated = remembered.outdated;
	for (const struct map_set *set = remembered.sets; set < remembered.sets + XDP_MAPS; set++)
		for (u32 i = 0; i < set->count; i++)
			if (adopt_map(xdp, objects_keep(set->maps[i].fd)))
				return -1;
	return 0;
}

int xdp_find_attached(struct xdp *xdp)
{
	struct if_nameindex *all;
	int result = 0;

	if (objects_access == ACCESS_BY_PIN || objects_access == ACCESS_NONE)
		return adopt_remembered(xdp);
	all = if_nameindex();
	if (!all)
		return fail_errno("cannot list the interfaces");
	for (struct if_nameindex *one = all; !result && one->if_index; one++) {
		LIBBPF_OPTS(bpf_xdp_query_opts, found);

		if (!bpf_xdp_query(one->if_index, 0, &found) && found.prog_id)
			result = adopt_program(xdp, one->if_name, found.prog_id, found.attach_mode == XDP_ATTACHED_SKB);
	}
	if_freenameindex(all);
	return result;
}

int xdp_find_pinned(struct xdp *xdp)
{
	char path[PIN_SIZE];

	for (const char *const *folder = pin_folders; objects_access != ACCESS_NONE && *folder; folder++) {
		for (int kind = 0; kind < XDP_MAPS; kind++) {
			snprintf(path, sizeof(path), "%s/%s", *folder, xdp_map_names[kind]);
			if (!access(path, F_OK) && adopt_map(xdp, bpf_obj_get(path)))
				return -1;
		}
	}
	return 0;
}

u32 xdp_remember(void)
{
	xdp_find_attached(&remembered);
	xdp_find_pinned(&remembered);
	objects_access = ACCESS_BY_PIN;
	return remembered.interface_count;
}

int xdp_create_router(void)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, KEYS_MAP, sizeof(u32), sizeof(struct hopper_router), 1, &options);

	return fd < 0 ? fail_errno("cannot create a BPF map") : fd;
}

int xdp_open_keys(int router)
{
	u32 only_key = 0, id;
	int fd;

	if (bpf_map_lookup_elem(router, &only_key, &id))
		return -1;
	if (objects_access != ACCESS_BY_PIN)
		return bpf_map_get_fd_by_id(id);
	fd = bpf_obj_get(IP_PINS "/" KEYS_MAP);
	if (fd < 0 || objects_map_info(fd).id == id)
		return fd;
	close(fd);
	errno = ENOENT;
	return -1;
}

/* Failure costs little: hopperd could then not wipe these keys when it replaces them. */
void xdp_pin_keys(int keys)
{
	unlink(IP_PINS "/" KEYS_MAP);
	if (keys >= 0)
		bpf_obj_pin(keys, IP_PINS "/" KEYS_MAP);
}

int xdp_prepare_pins(struct xdp *xdp)
{
	struct statfs found;

	xdp->mounted = statfs(BPF_FS, &found) || (u32)found.f_type != BPF_FS_MAGIC;
	if (xdp->mounted && mount("bpf", BPF_FS, "bpf", 0, "mode=700"))
		return fail_errno("cannot mount %s", BPF_FS);
	mkdir(BPF_FS "/tc", 0700);
	mkdir(IP_PINS, 0700);
	/* ip makes this link itself, but only when it has had to mount the file system. */
	if (symlink("tc", BPF_FS "/xdp") && errno != EEXIST)
		return fail_errno("cannot create %s/xdp", BPF_FS);
	return 0;
}

int xdp_pin(int fd, const char *name)
{
	char path[PIN_SIZE];

	for (const char *const *folder = pin_folders; *folder; folder++) {
		snprintf(path, sizeof(path), "%s/%s", *folder, name);
		unlink(path);
	}
	snprintf(path, sizeof(path), IP_PINS "/%s", name);
	return bpf_obj_pin(fd, path) ? fail_errno("cannot create %s", path) : 0;
}

static const char *place_path(char path[PIN_SIZE], u32 ifindex)
{
	snprintf(path, PIN_SIZE, IP_PINS "/hopper_on_%u", ifindex);
	return path;
}

/* A link is the one kind of plain file that this file system takes. */
void xdp_note_place(u32 ifindex, bool is_ours)
{
	char path[PIN_SIZE];

	if (!is_ours)
		unlink(place_path(path, ifindex));
	else
		(void)!symlink(".", place_path(path, ifindex));
}

bool xdp_place_was_ours(u32 ifindex)
{
	char path[PIN_SIZE];

	return !access(place_path(path, ifindex), F_OK);
}

static int create_map(struct xdp *xdp, enum xdp_map kind, enum bpf_map_type type, u32 value_size,
		      const struct bpf_map_create_opts *options)
{
	int fd = bpf_map_create(type, xdp_map_names[kind], sizeof(u32), value_size, 1, options);

	if (fd < 0)
		return fail_errno("cannot create the map %s", xdp_map_names[kind]);
	if (!xdp_pin(fd, xdp_map_names[kind]))
		return adopt_map(xdp, fd);
	close(fd);
	return -1;
}

int xdp_create_maps(struct xdp *xdp)
{
	LIBBPF_OPTS(bpf_map_create_opts, options);
	int model = xdp_prepare_pins(xdp) ?: xdp_create_router(), result;

	if (model < 0)
		return -1;
	options.inner_map_fd = model;
	result = create_map(xdp, XDP_ROUTER, BPF_MAP_TYPE_ARRAY_OF_MAPS, sizeof(u32), &options);
	close(model);
	if (!result && !xdp->sets[XDP_BYPASS].count)
		result = create_map(xdp, XDP_BYPASS, BPF_MAP_TYPE_ARRAY, sizeof(u64), NULL);
	if (result || xdp->sets[XDP_COUNTERS].count)
		return result;
	return create_map(xdp, XDP_COUNTERS, BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(struct hopper_counters), NULL);
}

static void close_set(struct map_set *set)
{
	while (set->count)
		close(set->maps[--set->count].fd);
	free(set->maps);
}

void xdp_close(struct xdp *xdp)
{
	for (int kind = 0; kind < XDP_MAPS; kind++)
		close_set(&xdp->sets[kind]);
	free(xdp->interfaces);
}
