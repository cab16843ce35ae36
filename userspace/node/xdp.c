// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "router.h"
#include "xdp.h"

#define BPF_FS "/sys/fs/bpf"
#define IP_PINS BPF_FS "/tc/globals"
#define ROUTER_MAP "hopper_router"
#define COUNTERS_MAP "hopper_counters"
#define PROGRAM_PREFIX "hopper_xdp"

enum { MAX_PROGRAM_MAPS = 16 };

static void *grow(void *array, u32 count, size_t size)
{
	array = reallocarray(array, count + 1, size);
	if (!array)
		err(EXIT_FAILURE, "cannot allocate memory");
	return array;
}

/* Keeps the map if it is one of ours that we do not have yet, and closes it otherwise. */
static int adopt_map(struct xdp *xdp, int fd)
{
	struct bpf_map_info info = {};
	u32 len = sizeof(info);
	struct map_set *set;

	if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &len))
		return fail_errno("cannot open a BPF map");
	set = !strcmp(info.name, ROUTER_MAP) ? &xdp->routers : !strcmp(info.name, COUNTERS_MAP) ? &xdp->counters : NULL;
	for (u32 i = 0; set && i < set->count; i++)
		if (set->maps[i].id == info.id)
			set = NULL;
	if (!set)
		return close(fd);
	if (set == &xdp->counters && info.value_size != sizeof(struct hopper_counters))
		return close(fd), fail("the map %s is from another version of HOPPER", info.name);
	set->maps = grow(set->maps, set->count, sizeof(*set->maps));
	set->maps[set->count].id = info.id;
	set->maps[set->count++].fd = fd;
	return 0;
}

/* The verifier has cut out the path that is not in use, so the program itself tells which one is. */
static bool calls_kfuncs(int program, u32 len)
{
	struct bpf_insn *code = grow(NULL, len / sizeof(*code), sizeof(*code));
	struct bpf_prog_info info = { .xlated_prog_len = len, .xlated_prog_insns = (uintptr_t)code };
	u32 info_len = sizeof(info);
	bool found = false;

	if (!bpf_obj_get_info_by_fd(program, &info, &info_len) && info.xlated_prog_insns)
		for (u32 i = 0; i < len / sizeof(*code); i++)
			found |= code[i].code == (BPF_JMP | BPF_CALL) && code[i].src_reg == BPF_PSEUDO_KFUNC_CALL;
	free(code);
	return found;
}

static int adopt_program(struct xdp *xdp, const char *interface, u32 id)
{
	u32 map_ids[MAX_PROGRAM_MAPS];
	struct bpf_prog_info info = { .nr_map_ids = MAX_PROGRAM_MAPS, .map_ids = (uintptr_t)map_ids };
	int program = bpf_prog_get_fd_by_id(id), result = 0;
	u32 len = sizeof(info);

	if (program < 0)
		return errno == ENOENT ? 0 : fail_errno("cannot open the XDP program on %s", interface);
	if (!bpf_obj_get_info_by_fd(program, &info, &len) &&
	    !strncmp(info.name, PROGRAM_PREFIX, strlen(PROGRAM_PREFIX))) {
		struct xdp_interface found = { .tuned = calls_kfuncs(program, info.xlated_prog_len) };

		snprintf(found.name, sizeof(found.name), "%s", interface);
		xdp->interfaces = grow(xdp->interfaces, xdp->interface_count, sizeof(found));
		xdp->interfaces[xdp->interface_count++] = found;
		for (u32 i = 0; !result && i < info.nr_map_ids && i < MAX_PROGRAM_MAPS; i++)
			result = adopt_map(xdp, bpf_map_get_fd_by_id(map_ids[i]));
	}
	close(program);
	return result;
}

int xdp_find_attached(struct xdp *xdp)
{
	struct if_nameindex *all = if_nameindex();
	int result = 0;

	if (!all)
		return fail_errno("cannot list the interfaces");
	for (struct if_nameindex *one = all; !result && one->if_index; one++) {
		u32 id = 0;

		if (!bpf_xdp_query_id(one->if_index, 0, &id) && id)
			result = adopt_program(xdp, one->if_name, id);
	}
	if_freenameindex(all);
	return result;
}

int xdp_find_pinned(struct xdp *xdp)
{
	/* Where ip pins them, where newer versions of it do, and where libbpf does. */
	static const char *const paths[] = {
		IP_PINS "/" ROUTER_MAP,
		IP_PINS "/" COUNTERS_MAP,
		BPF_FS "/xdp/globals/" ROUTER_MAP,
		BPF_FS "/xdp/globals/" COUNTERS_MAP,
		BPF_FS "/" ROUTER_MAP,
		BPF_FS "/" COUNTERS_MAP,
	};

	for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++)
		if (!access(paths[i], F_OK) && adopt_map(xdp, bpf_obj_get(paths[i])))
			return -1;
	return 0;
}

int xdp_create_router(void)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "hopper_keys", sizeof(u32), sizeof(struct hopper_router), 1,
				&options);

	return fd < 0 ? fail_errno("cannot create a BPF map") : fd;
}

static int pin(struct xdp *xdp, int fd, const char *path)
{
	if (fd >= 0 && !bpf_obj_pin(fd, path))
		return adopt_map(xdp, fd);
	warn("cannot create %s", path);
	if (fd >= 0)
		close(fd);
	return -1;
}

int xdp_create_maps(struct xdp *xdp)
{
	LIBBPF_OPTS(bpf_map_create_opts, options);
	struct statfs found;
	int model, result;

	xdp->mounted = statfs(BPF_FS, &found) || found.f_type != BPF_FS_MAGIC;
	if (xdp->mounted && mount("bpf", BPF_FS, "bpf", 0, "mode=700"))
		return fail_errno("cannot mount %s", BPF_FS);
	mkdir(BPF_FS "/tc", 0700);
	mkdir(IP_PINS, 0700);
	/* ip makes this link itself, but only when it has had to mount the file system. */
	if (symlink("tc", BPF_FS "/xdp") && errno != EEXIST)
		return fail_errno("cannot create %s/xdp", BPF_FS);

	model = xdp_create_router();
	if (model < 0)
		return -1;
	options.inner_map_fd = model;
	result = pin(xdp, bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, ROUTER_MAP, sizeof(u32), sizeof(u32), 1, &options),
		     IP_PINS "/" ROUTER_MAP);
	close(model);
	if (result || xdp->counters.count)
		return result;
	return pin(xdp,
		   bpf_map_create(BPF_MAP_TYPE_PERCPU_ARRAY, COUNTERS_MAP, sizeof(u32), sizeof(struct hopper_counters),
				  1, NULL),
		   IP_PINS "/" COUNTERS_MAP);
}

static void close_set(struct map_set *set)
{
	while (set->count)
		close(set->maps[--set->count].fd);
	free(set->maps);
}

void xdp_close(struct xdp *xdp)
{
	close_set(&xdp->routers);
	close_set(&xdp->counters);
	free(xdp->interfaces);
}
