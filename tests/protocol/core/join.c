// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The same for joining. */
#include "join/greeter.h"
#include "join/joiner.h"

const size_t core_noise_size = sizeof(struct hopper_noise), core_joiner_size = sizeof(struct hopper_joiner);
const size_t core_greeter_size = sizeof(struct hopper_greeter);

const char *core_joiner_problem(const struct hopper_joiner *joiner)
{
	return joiner->problem;
}

size_t core_joiner_len(const struct hopper_joiner *joiner)
{
	return joiner->len;
}

void core_joiner_has(struct hopper_joiner *joiner, const u8 *identifier, u32 generation, u32 control_epoch,
		     const u8 *source_record, size_t len)
{
	const struct hopper_summary summary = { .control_count = 1, .control = { { .number = control_epoch } } };
	struct hopper_identity identity = { .generation = generation };

	memcpy(identity.identifier, identifier, sizeof(identity.identifier));
	hopper_joiner_has(joiner, &identity, &summary, (struct hopper_records){ source_record, source_record + len });
}

void core_greeter_start(struct hopper_greeter *greeter, const struct hopper_greeter_ops *ops)
{
	greeter->ops = ops;
}

void core_greeter_hears(struct hopper_greeter *greeter)
{
	greeter->unanswered = 0;
}
