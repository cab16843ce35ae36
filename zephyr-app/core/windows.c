/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "windows.h"
#include "drops.h"
#include "node.h"
#include "window.h"

enum { INSTANCES = CONFIG_HOPPER_INSTANCES };

struct inbound {
	struct hopper_window windows[INSTANCES];
	u16 instances[INSTANCES];
	u8 service[6]; /* the flow, up to its port */
	u8 instance_count; /* 0 where the place is free */
	u8 replays; /* in a row */
	u32 receiver; /* folded */
};

struct sender {
	struct inbound flows[CONFIG_HOPPER_FLOWS_PER_SENDER];
	u8 address[16];
	u32 epoch;
	u8 family; /* 0 where the place is free */
	u8 free_bits;
};

static struct sender senders[HOPPER_LIVE_EPOCHS * CONFIG_HOPPER_SENDERS];

enum { SENDER_COUNT = sizeof(senders) / sizeof(*senders) };

/* An epoch gets only half of the places, so that the next one finds room for the same senders. */
static struct sender *find_sender(u32 epoch, const struct hopper_flow *flow)
{
	struct sender *vacant = NULL;
	u32 taken = 0;

	for (struct sender *one = senders; one < senders + SENDER_COUNT; one++) {
		if (!one->family) {
			vacant = one;
		} else if (one->epoch == epoch) {
			if (one->family == flow->family && one->free_bits == flow->sender_free &&
			    hopper_same(one->address, flow->sender, 16)) {
				return one;
			}
			taken++;
		}
	}
	if (!vacant || taken == CONFIG_HOPPER_SENDERS) {
		return NULL;
	}
	vacant->epoch = epoch;
	vacant->family = flow->family;
	vacant->free_bits = flow->sender_free;
	hopper_copy16(vacant->address, flow->sender);
	return vacant;
}

/* A node has few addresses. Two that fold alike would share windows, which admits no replay. */
static u32 fold(const u8 *address, u32 free_bits)
{
	u32 sum = free_bits;

	for (int at = 0; at < 16; at += 4) {
		sum = sum * 0x9e3779b1 + hopper_get_le(32, address + at);
	}
	return sum;
}

static struct inbound *find_flow(struct sender *sender, const struct hopper_flow *flow)
{
	u32 receiver = fold(flow->receiver, flow->receiver_free);

	for (int i = 0; sender && i < CONFIG_HOPPER_FLOWS_PER_SENDER; i++) {
		struct inbound *one = &sender->flows[i];

		if (!one->instance_count) {
			memcpy(one->service, flow, sizeof(one->service));
			one->receiver = receiver;
		}
		if (one->receiver == receiver &&
		    !memcmp(one->service, flow, sizeof(one->service))) {
			return one;
		}
	}
	return NULL;
}

enum hopper_verdict hopper_check_sequence(const struct hopper_epoch *epoch,
					  const struct hopper_packet *packet, bool *duplicate)
{
	struct inbound *inbound =
		find_flow(find_sender(epoch->number, &packet->keyed), &packet->keyed);
	u32 place = 0;
	bool fresh;

	while (inbound && place < inbound->instance_count &&
	       inbound->instances[place] != packet->instance) {
		place++;
	}
	if (!inbound || place == INSTANCES) {
		return HOPPER_NO_ROOM;
	}
	if (place == inbound->instance_count) {
		inbound->instances[inbound->instance_count++] = packet->instance;
	}
	fresh = hopper_window_accept(&inbound->windows[place], packet->sequence);
	inbound->replays = hopper_replay_run(inbound->replays, !fresh);
	*duplicate = !fresh && hopper_is_mere_duplicate(inbound->replays);
	return fresh ? HOPPER_PASSED : HOPPER_REPLAY;
}

void hopper_retire_windows(const struct hopper_keyring *keyring)
{
	for (struct sender *one = senders; one < senders + SENDER_COUNT; one++) {
		const struct hopper_epoch *live =
			keyring ? hopper_epoch_by_id(keyring, hopper_epoch_id(one->epoch, false)) :
				  NULL;

		if (!live || live->number != one->epoch) {
			memset(one, 0, sizeof(*one));
		}
	}
}
