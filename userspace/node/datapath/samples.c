// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>

#include "datapath/samples.h"

enum { MODULE_ID = 0, ENDPOINT_ID = INT32_MAX };

struct sample_source {
	u32 id; /* a map's, or one of those */
	struct hopper_drops *tables;
};

static struct hopper_drops *last_copy(struct samples *samples, u32 id, u32 table_count)
{
	struct sample_source *source;

	for (u32 i = 0; i < samples->count; i++)
		if (samples->sources[i].id == id)
			return samples->sources[i].tables;
	samples->sources = grow(samples->sources, samples->count, sizeof(*source));
	source = &samples->sources[samples->count++];
	source->id = id;
	source->tables = grow(NULL, table_count - 1, sizeof(*source->tables));
	return memset(source->tables, 0, table_count * sizeof(*source->tables));
}

static void compare(struct hopper_drops *before, const struct hopper_drops *now, u32 table_count, sample_taker *take,
		    void *into)
{
	/* A taker with little room would otherwise hear of the same few slots for ever. */
	u32 first = random();

	for (; table_count; table_count--, *before++ = *now++) {
		for (u32 turn = 0; take && turn < HOPPER_DROP_SLOTS; turn++) {
			u32 i = (first + turn) % HOPPER_DROP_SLOTS;
			struct hopper_drop news = now->slots[i];

			news.count = hopper_drop_news(&before->slots[i], &news);
			if (news.count && (news.verdict & ~HOPPER_WOULD_DROP) < HOPPER_VERDICT_COUNT)
				take(into, &news);
		}
	}
}

static int read_map(struct samples *samples, u32 id, int map, sample_taker *take, void *into)
{
	int cpus = libbpf_num_possible_cpus(), result = 0;
	struct hopper_drops *tables;
	u32 only_key = 0;

	if (cpus < 1)
		return fail("cannot count the CPUs");
	tables = grow(NULL, cpus - 1, sizeof(*tables));
	if (bpf_map_lookup_elem(map, &only_key, tables))
		result = fail_errno("cannot read the drop samples");
	else
		compare(last_copy(samples, id, cpus), tables, cpus, take, into);
	free(tables);
	return result;
}

int samples_read(struct samples *samples, const struct node *node, sample_taker *take, void *into)
{
	const struct map_set *set = &node->xdp.sets[XDP_DROPS];
	int result = 0;

	compare(last_copy(samples, MODULE_ID, 1), &node->host.drops, 1, take, into);
	if (node->host.drops_map)
		result = read_map(samples, ENDPOINT_ID, node->host.drops_map, take, into);
	for (u32 i = 0; !result && i < set->count; i++)
		result = read_map(samples, set->maps[i].id, set->maps[i].fd, take, into);
	return result;
}
