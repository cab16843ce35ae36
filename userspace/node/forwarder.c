// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "forwarder.h"
#include "router.h"

#define OTHER_BUILD "the XDP object and this program are from different builds of HOPPER"

static const u32 only_key;

static struct hopper_router *map_router(int fd)
{
	void *router = mmap(NULL, sizeof(struct hopper_router), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return router == MAP_FAILED ? NULL : router;
}

/* Maps what an outer map points at. Null with errno ENOENT if that is nothing. */
static struct hopper_router *map_in_force(int outer)
{
	struct hopper_router *router;
	u32 id;
	int fd = bpf_map_lookup_elem(outer, &only_key, &id) ?: bpf_map_get_fd_by_id(id);

	if (fd < 0)
		return NULL;
	router = map_router(fd);
	close(fd);
	return router;
}

int forwarder_summary(const struct xdp *xdp, struct hopper_summary *summary)
{
	for (u32 i = 0; i < xdp->routers.count; i++) {
		struct hopper_router *router = map_in_force(xdp->routers.maps[i].fd);
		u32 format;

		if (!router && errno == ENOENT)
			continue;
		if (!router)
			return errno == EINVAL ? fail(OTHER_BUILD) : fail_errno("cannot read the router's map");
		format = router->format;
		*summary = router->summary;
		munmap(router, sizeof(*router));
		return format == HOPPER_ROUTER_FORMAT ? 1 : fail(OTHER_BUILD);
	}
	return 0;
}

int forwarder_counters(const struct xdp *xdp, u64 *totals)
{
	int cpus = libbpf_num_possible_cpus(), result = 0;
	struct hopper_counters *each = cpus > 0 ? calloc(cpus, sizeof(*each)) : NULL;

	for (u32 i = 0; !result && i < xdp->counters.count; i++) {
		if (!each || bpf_map_lookup_elem(xdp->counters.maps[i].fd, &only_key, each))
			result = fail_errno("cannot read the router's counters");
		for (int cpu = 0; !result && cpu < cpus; cpu++)
			for (int verdict = 0; verdict < HOPPER_VERDICT_COUNT; verdict++)
				totals[verdict] += each[cpu].packets[verdict];
	}
	free(each);
	return result;
}

static void fill_epoch(struct hopper_router_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records)
{
	const u8 *record;

	epoch->params = summary->params;
	epoch->id = summary->number % HOPPER_DATA_EPOCHS;
	for (; (record = hopper_records_next(&records, HOPPER_RECORD_ROOT_KEY)); epoch->held++) {
		epoch->indices[epoch->held] = record[0];
		memcpy(epoch->root_keys.bytes + epoch->held * HOPPER_KEY_LEN, record + 1, HOPPER_KEY_LEN);
	}
}

int forwarder_prepare(const struct hopper_bundle *bundle)
{
	const struct hopper_epoch_summary *epochs = bundle->summary.epochs;
	int cpus = libbpf_num_possible_cpus(), fd;
	u32 slice_len = HOPPER_CACHE_LEN / MAX(cpus, 1) / HOPPER_CACHE_LINE * HOPPER_CACHE_LINE;
	struct hopper_router *router;

	if (cpus < 1)
		return fail("cannot count the CPUs");
	if (slice_len < 2 * sizeof(struct hopper_cache_slot))
		return fail("HOPPER_CACHE_KIB is too small for %d CPUs", cpus);
	fd = xdp_create_router();
	if (fd < 0)
		return -1;
	router = map_router(fd);
	if (!router) {
		warn("cannot fill the router's map");
		close(fd);
		return -1;
	}

	router->format = HOPPER_ROUTER_FORMAT;
	router->summary = bundle->summary;
	for (u32 i = 0; i < bundle->summary.epoch_count; i++)
		fill_epoch(&router->epochs[i], &epochs[i], bundle->records[i]);
	router->slice_len = slice_len;
	router->slot_len = offsetof(struct hopper_cache_slot, keys) +
			   MAX(epochs[0].root_keys, epochs[1].root_keys) * HOPPER_KEY_LEN;
	router->slots = (slice_len - sizeof(struct hopper_cache_slot)) / router->slot_len;
	munmap(router, sizeof(*router));
	return fd;
}

int forwarder_swap(const struct xdp *xdp, int prepared)
{
	struct hopper_router *old[xdp->routers.count + 1];
	int result = 0;
	u32 count = 0;

	/* The kernel returns from each change once no packet sees the old map. */
	for (u32 i = 0; !result && i < xdp->routers.count; i++) {
		int outer = xdp->routers.maps[i].fd;

		old[count] = map_in_force(outer);
		if (prepared != NO_KEYS && bpf_map_update_elem(outer, &only_key, &prepared, BPF_ANY))
			result = errno == EINVAL ? fail(OTHER_BUILD) : fail_errno("cannot load the router's keys");
		else if (prepared == NO_KEYS && old[count] && bpf_map_delete_elem(outer, &only_key))
			result = fail_errno("cannot remove the router's keys");
		count += old[count] != NULL;
	}
	/* Outer maps can share the old one, so none is wiped before all have let go. */
	while (count--) {
		if (!result)
			explicit_bzero(old[count], sizeof(*old[count]));
		munmap(old[count], sizeof(*old[count]));
	}
	return result;
}
