// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "router.h"
#include "datapath/bpf/kernel.h"
#include "datapath/bpf/objects.h"
#include "datapath/bpf/totals.h"
#include "datapath/forwarder/forwarder.h"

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
	int fd = xdp_open_keys(outer);

	if (fd < 0)
		return NULL;
	router = map_router(fd);
	close(fd);
	return router;
}

int forwarder_summary(const struct xdp *xdp, struct hopper_summary *summary)
{
	for (u32 i = 0; i < xdp->sets[XDP_ROUTER].count; i++) {
		struct hopper_router *router = map_in_force(xdp->sets[XDP_ROUTER].maps[i].fd);
		u32 format;

		if (!router && (errno == ENOENT || objects_access == ACCESS_UPGRADING))
			continue;
		if (!router)
			return errno == EINVAL ? fail(OTHER_BUILD) : fail_errno("cannot read the router's map");
		format = router->format;
		*summary = router->summary;
		munmap(router, sizeof(*router));
		if (format == HOPPER_ROUTER_FORMAT)
			return 1;
		if (objects_access != ACCESS_UPGRADING)
			return fail(OTHER_BUILD);
	}
	return 0;
}

int forwarder_counters(const struct xdp *xdp, u64 *totals, u64 *would_drop)
{
	for (u32 i = 0; i < xdp->sets[XDP_COUNTERS].count; i++)
		if (totals_add(xdp->sets[XDP_COUNTERS].maps[i].fd, totals, would_drop))
			return -1;
	return 0;
}

static void fill_epoch(struct hopper_router_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records, bool control)
{
	const u8 *record;

	epoch->params = summary->params;
	epoch->id = hopper_epoch_id(summary->number, control);
	for (; (record = hopper_records_next(&records, HOPPER_RECORD_ROOT_KEY)); epoch->held++) {
		epoch->indices[epoch->held] = record[0];
		memcpy(epoch->root_keys.bytes + epoch->held * HOPPER_KEY_LEN, record + 1, HOPPER_KEY_LEN);
	}
}

static int compare_exempt(const void *a, const void *b)
{
	return hopper_exempt_compare(a, b);
}

static void fill_exceptions(struct hopper_router *router, const struct hopper_bundle *bundle)
{
	struct hopper_records settings = bundle->settings;
	const u8 *record;
	u32 count = 0;

	for (u32 i = 0; i < bundle->summary.legacy.sender_count; i++)
		router->legacy_senders.all[i] = bundle->legacy_senders->all[i];
	router->unmanaged_count = bundle->unmanaged_count;
	for (u32 i = 0; i < bundle->unmanaged_count; i++)
		hopper_router_unmanaged(router)->all[i] = bundle->unmanaged->all[i];
	while ((record = hopper_records_next(&settings, HOPPER_RECORD_EXEMPT))) {
		router->exempt[count] = hopper_exempt_of(record[0], record + 1);
		router->exempt[count++].words[0] |= hopper_free_bits_of(record, sizeof(struct hopper_address)) << 8;
	}
	qsort(router->exempt, count, sizeof(*router->exempt), compare_exempt);
}

int forwarder_prepare(const struct hopper_bundle *bundle)
{
	const struct hopper_summary *summary = &bundle->summary;
	int cpus = libbpf_num_possible_cpus(), fd;
	u32 cache_len = HOPPER_CACHE_LEN - (bundle->unmanaged_count ? sizeof(struct hopper_unmanaged) : 0);
	u32 slice_len = cache_len / MAX(cpus, 1) / HOPPER_CACHE_LINE * HOPPER_CACHE_LINE;
	struct hopper_router *router;
	u32 most = 0;

	if (cpus < 1)
		return fail("cannot count the CPUs");
	if (slice_len < 2 * sizeof(struct hopper_cache_slot))
		return fail("HOPPER_CACHE_KIB is too small for %d CPUs", cpus);
	fd = xdp_create_router();
	if (fd < 0)
		return -1;
	router = map_router(fd);
	if (!router) {
		failure_tell(errno, "cannot fill the router's map");
		close(fd);
		return -1;
	}

	router->format = HOPPER_ROUTER_FORMAT;
	router->summary = *summary;
	router->is_preemptible = kernel_is_real_time();
	for (u32 i = 0; i < summary->epoch_count; i++)
		fill_epoch(&router->epochs[0][i], &summary->epochs[i], bundle->records[i], false);
	for (u32 i = 0; i < summary->control_count; i++)
		fill_epoch(&router->epochs[1][i], &summary->control[i], bundle->control_records[i], true);
	fill_exceptions(router, bundle);
	for (u32 i = 0; i < HOPPER_LIVE_EPOCHS; i++)
		most = MAX(most, MAX(summary->epochs[i].root_keys, summary->control[i].root_keys));
	router->slice_len = slice_len;
	router->slot_len = offsetof(struct hopper_cache_slot, keys) + most * HOPPER_KEY_LEN;
	router->slots = (slice_len - sizeof(struct hopper_cache_slot)) / router->slot_len;
	munmap(router, sizeof(*router));
	return fd;
}

/* Goes by the map's own size, since it may be from another build. */
static void wipe_keys(int fd)
{
	u32 size = objects_map_info(fd).value_size;
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (bytes == MAP_FAILED)
		return;
	explicit_bzero(bytes, size);
	munmap(bytes, size);
}

int forwarder_point(int router, int prepared)
{
	if (!bpf_map_update_elem(router, &only_key, &prepared, BPF_ANY))
		return 0;
	return errno == EINVAL ? fail(OTHER_BUILD) : fail_errno("cannot load the router's keys");
}

int forwarder_swap(const struct xdp *xdp, int prepared)
{
	const struct map_set *routers = &xdp->sets[XDP_ROUTER];
	int old[routers->count + 1], result = 0;
	u32 count = 0;

	/* The kernel returns from each change once no packet sees the old map. */
	for (u32 i = 0; !result && i < routers->count; i++) {
		int outer = routers->maps[i].fd;

		old[count] = xdp_open_keys(outer);
		if (prepared != NO_KEYS)
			result = forwarder_point(outer, prepared);
		else if (old[count] >= 0 && bpf_map_delete_elem(outer, &only_key))
			result = fail_errno("cannot remove the router's keys");
		count += old[count] >= 0;
	}
	if (!result && routers->count)
		xdp_pin_keys(prepared);
	/* Outer maps can share the old one, so none is wiped before all have let go. */
	while (count--) {
		if (!result)
			wipe_keys(old[count]);
		close(old[count]);
	}
	return result;
}
