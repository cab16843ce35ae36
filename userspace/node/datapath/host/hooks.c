// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <errno.h>
#include <unistd.h>

#include "datapath/bpf/finder.h"
#include "datapath/host/hooks.h"

static int judge(struct hook *hook)
{
	bool first_is_right = false;
	u32 ours = 0;

	memset(hook->is_ours, 0, sizeof(hook->is_ours));
	for (u32 i = 0; i < hook->list.count; i++) {
		enum kinship kinship = endpoint_kinship(hook->list.all[i].program_id, hook->kind);

		if (kinship == KINSHIP_UNKNOWN)
			return -1;
		hook->is_ours[i] = kinship != KINSHIP_NONE;
		ours += hook->is_ours[i];
		first_is_right |= !i && kinship == KINSHIP_SAME;
	}
	if (!hook->is_ours[0])
		hook->state = ours ? HOOK_BEHIND : HOOK_ABSENT;
	else
		hook->state = first_is_right && ours == 1 ? HOOK_IN_PLACE : HOOK_STALE;
	return 0;
}

int hook_read(struct hook *hook, u32 ifindex, enum direction direction, enum endpoint_program kind)
{
	struct tc_list *list = &hook->list;

	*hook = (struct hook){ .ifindex = ifindex, .direction = direction, .kind = kind };
	if (tc_read(ifindex, direction, list) || judge(hook))
		return -1;
	if (hook->state == HOOK_IN_PLACE || (hook->state == HOOK_ABSENT && (list->has_tcx || kind == NO_PROGRAM)))
		return 0;
	if (!list->has_tcx && list->is_taken)
		hook->obstacle = PRIORITY_TAKEN;
	if (direction == INGRESS || !tc_has_ingress_qdisc(ifindex))
		return 0;
	/* Such a qdisc has shown us its ingress filters. */
	while (list->count && !list->all[list->count - 1].by_tcx)
		list->count--;
	hook->obstacle = list->has_tcx ? NO_OBSTACLE : INGRESS_QDISC;
	return judge(hook);
}

/* With a `program` of -1 it removes the entry. */
static int replace(const struct hook *hook, const struct tc_entry *entry, int program)
{
	int old, result, error;

	if (!entry->by_tcx)
		return program < 0 ? tc_remove_filter(hook->ifindex, hook->direction, entry->handle) :
				     tc_put_program(hook->ifindex, hook->direction, entry->handle, program);
	old = finder_open(entry->program_id);
	if (old < 0)
		return -1;
	result = program < 0 ? tcx_detach(hook->ifindex, hook->direction, old) :
			       tcx_attach(hook->ifindex, hook->direction, program, old);
	error = errno;
	close(old);
	errno = error;
	return result;
}

static void remove_ours(const struct hook *hook, u32 from)
{
	for (u32 i = from; i < hook->list.count; i++)
		if (hook->is_ours[i])
			replace(hook, &hook->list.all[i], -1);
}

/* A filter that is first stays a filter, even where there is tcx: for a moment both would judge the same frame. */
int hook_mend(const struct hook *hook)
{
	int program = endpoint.programs[hook->kind];

	if (hook->is_ours[0]) {
		remove_ours(hook, 1);
		return hook->list.all[0].program_id == endpoint.ids[hook->kind] ?
			       0 :
			       replace(hook, &hook->list.all[0], program);
	}
	remove_ours(hook, 0);
	if (hook->list.has_tcx)
		return tcx_attach(hook->ifindex, hook->direction, program, -1);
	if (hook->obstacle == INGRESS_QDISC)
		tc_remove_qdisc(hook->ifindex);
	else if (hook->obstacle == PRIORITY_TAKEN)
		tc_remove_filter(hook->ifindex, hook->direction, 0);
	return tc_put_program(hook->ifindex, hook->direction, TC_ENDPOINT_HANDLE, program);
}

void hook_clear(u32 ifindex, enum direction direction)
{
	struct hook hook;

	if (!hook_read(&hook, ifindex, direction, NO_PROGRAM))
		remove_ours(&hook, 0);
}
