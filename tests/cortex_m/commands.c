// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Calls the core's entry points for the test, as zephyr-app/lib does for Zephyr. */
#include "base/alarms.h"
#include "harness.h"
#include "loader.h"
#include "room.h"
#include "message.h"
#include "node.h"
#include "windows.h"

static u64 uptime;

u64 hopper_uptime(void)
{
	return uptime;
}

static void result(const void *bytes, size_t len)
{
	tell(RESULT, 0, bytes, len, NULL, 0);
}

static void loaded(const char *refusal)
{
	result(refusal, refusal ? strlen(refusal) : 0);
}

static __attribute__((noinline)) void take_alarms(void)
{
	static struct hopper_batch batch;

	hopper_alarms_take(&batch);
	result(batch.drops, batch.count * sizeof(*batch.drops));
}

/* From a flow and a root key, its receiver key and its flow key. */
static __attribute__((noinline)) void derive(const struct message *command)
{
	struct {
		struct hopper_flow flow;
		u8 root[HOPPER_KEY_LEN];
	} given;
	u8 keys[2][HOPPER_KEY_LEN] __attribute__((aligned(8)));
	struct hopper_input work;

	take(command, &given, sizeof(given));
	hopper_derive_receiver(command->argument, given.root, 1, &given.flow, &work, keys[0]);
	hopper_derive_flow(command->argument, keys[0], 1, &given.flow, &work, keys[1]);
	result(keys, sizeof(keys));
}

/* From parameters, flow keys, a header and a payload that may be longer than any frame, in the paper's suites. */
static __attribute__((noinline)) void make_tag(const struct message *command)
{
	static u8 given[5000];
	const struct hopper_params *params = (const void *)given;
	u8 *keys = given + sizeof(*params), tag[HOPPER_MAX_TAG];
	struct hopper_message message = { .params = params, .tag = tag };

	take(command, given, sizeof(given));
	message.header = keys + params->macs * HOPPER_KEY_LEN;
	message.payload = (u8 *)message.header + HOPPER_HEADER_LEN;
	message.len = given + command->len - message.payload;
	result(tag, hopper_message_tag(&message, &(struct hopper_packet){ 0 }, keys) ? params->tag_len : 0);
}

static void run(const struct message *command)
{
	const u8 *plain;
	size_t len;

	switch (command->kind) {
	case RESTORE:
		take(command, hopper_node.mac, sizeof(hopper_node.mac));
		return loaded(hopper_loader_restore());
	case TAKE_FILE:
		take(command, hopper_incoming(), HOPPER_BUNDLE_ROOM);
		return loaded(hopper_loader_take_file(command->len, command->argument));
	case TAKE_UPDATE:
		take(command, hopper_incoming(), HOPPER_BUNDLE_ROOM);
		return loaded(hopper_loader_take_update(command->len, command->argument));
	case FORGET:
		return loaded(hopper_loader_forget());
	case RECEIVE:
		take(command, hopper_node.frame, sizeof(hopper_node.frame));
		len = hopper_receive(command->argument, command->len, &plain);
		return result(plain, len);
	case SEND:
		take(command, hopper_node.frame, sizeof(hopper_node.frame));
		return result(&(u8){ hopper_send(command->len) }, 1);
	case TAKE_ALARMS:
		return take_alarms();
	case TURN_CONTROL:
		hopper_node.control_turn = command->argument;
		return result(&hopper_node.control_heard, 1);
	case DERIVE:
		return derive(command);
	case MAKE_TAG:
		return make_tag(command);
	case SHORTEN_LEASE:
		hopper_node.lease_end = hopper_node.unused_sequence + command->argument;
		return;
	case TELL_ABILITIES:
		return result(&hopper_firmware_abilities, sizeof(hopper_firmware_abilities));
	case TELL_ROOM: {
		struct hopper_room room = hopper_firmware_room(command->argument);

		return result(&room, sizeof(room));
	}
	case STORE_WINDOWS:
		return result(&(u8){ hopper_store_windows(command->argument) }, 1);
	case DUMP_MEMORY:
		return result(stack_start, bss_end - stack_start);
	}
}

void serve(void)
{
	for (;;) {
		u64 trial_end = hopper_loader_trial_end();
		struct message command;

		tell(DONE, hopper_plain_mtu(), &trial_end, sizeof(trial_end), &hopper_node.counts,
		     sizeof(hopper_node.counts));
		command = await();
		uptime = command.uptime;
		run(&command);
	}
}
