// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two machines with one bundle lose no packet, since each sends as its own instance. Only the receivers can tell. */
#include <stdlib.h>

#include "base/address.h"
#include "hopperctl/doctor/doctor.h"

static int by_sender(const struct hopper_stored_head *a, const struct hopper_stored_head *b)
{
	return a->flow.family - b->flow.family ?: memcmp(a->flow.sender, b->flow.sender, sizeof(a->flow.sender));
}

static int by_epoch(const struct hopper_stored_head *a, const struct hopper_stored_head *b)
{
	return by_sender(a, b) ?: memcmp(a->epoch, b->epoch, sizeof(a->epoch));
}

static int by_instance(const void *left, const void *right)
{
	const struct hopper_stored_head *a = left, *b = right;

	return by_epoch(a, b) ?: memcmp(a->instance, b->instance, sizeof(a->instance));
}

void check_clones(struct exam *exam)
{
	const struct hopper_stored_head *all, *told = NULL;
	struct buffer heads = {};
	size_t count;

	if (!exam->node.host.has_keys)
		return finding(exam, OK, NULL, "only a host or a delegate can see them");
	failure_forget();
	if (exam->node.host.backend->get_heads(&exam->node.host, &heads))
		finding(exam, WARNING, NULL, "%s", failure_cause());
	all = (const void *)heads.bytes;
	count = heads.len / sizeof(*all);
	if (count)
		qsort(heads.bytes, count, sizeof(*all), by_instance);
	for (size_t i = 1; i < count; i++) {
		if (by_epoch(&all[i - 1], &all[i]) || !by_instance(&all[i - 1], &all[i]) ||
		    (told && !by_sender(told, &all[i])))
			continue;
		told = &all[i];
		finding(exam, WARNING,
			"if that is unexpected, run 'hopper replace' for its node, which ends every copy",
			"two machines have sent as %s in epoch %u: a cloned bundle, unless one is a spare or a partner "
			"delegate, or the sender was set up anew",
			address_text(told->flow.family, told->flow.sender), hopper_get_be(32, told->epoch));
	}
	if (nothing_found(exam))
		finding(exam, OK, NULL, "one machine for each sender");
	buffer_wipe(&heads);
}
