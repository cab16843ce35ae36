/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "windows.h"
#include "base/heads.h"
#include "drops.h"
#include "node.h"

enum { INSTANCES = CONFIG_HOPPER_INSTANCES };

static struct hopper_sender senders[HOPPER_LIVE_EPOCHS * CONFIG_HOPPER_SENDERS];
static bool stores_heads;

enum { SENDER_COUNT = sizeof(senders) / sizeof(*senders) };

/* An epoch gets only half of the places, so that the next one finds room for the same senders. */
static struct hopper_sender *find_sender(u32 epoch, const struct hopper_flow *flow)
{
	struct hopper_sender *vacant = NULL;
	u32 taken = 0;

	for (struct hopper_sender *one = senders; one < senders + SENDER_COUNT; one++) {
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

static struct hopper_inbound *find_flow(struct hopper_sender *sender,
					const struct hopper_flow *flow)
{
	u32 receiver = fold(flow->receiver, flow->receiver_free);

	for (int i = 0; sender && i < CONFIG_HOPPER_FLOWS_PER_SENDER; i++) {
		struct hopper_inbound *one = &sender->flows[i];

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
	const struct hopper_flow *flow = &packet->keyed;
	struct hopper_sender *sender = find_sender(epoch->number, flow);
	struct hopper_inbound *inbound = find_flow(sender, flow);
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
	/* Before the application sees the packet, so that no power cut comes between the two. */
	if (HOPPER_HAS(FOLLOW) && stores_heads && fresh &&
	    inbound->windows[place].head == packet->sequence) {
		hopper_heads_moved(sender, sender - senders, inbound - sender->flows);
	}
	inbound->replays = hopper_replay_run(inbound->replays, !fresh);
	*duplicate = !fresh && hopper_is_mere_duplicate(inbound->replays);
	return fresh ? HOPPER_PASSED : HOPPER_REPLAY;
}

static void retire(const struct hopper_keyring *keyring, struct hopper_sender *sender)
{
	const struct hopper_epoch *live =
		keyring ? hopper_epoch_by_id(keyring, hopper_epoch_id(sender->epoch, false)) : NULL;

	if (!live || live->number != sender->epoch) {
		memset(sender, 0, sizeof(*sender));
	}
}

/* Heads from before a time without `sleeps` can be older than a window that has another place. */
static void restore(u32 place)
{
	struct hopper_sender *read = &senders[place];

	hopper_heads_read(read, place);
	for (struct hopper_sender *one = senders; one < senders + SENDER_COUNT; one++) {
		if (one != read && one->family == read->family && one->epoch == read->epoch &&
		    one->free_bits == read->free_bits &&
		    hopper_same(one->address, read->address, 16) && read->family) {
			memset(read, 0, sizeof(*read));
			hopper_heads_remove(place);
		}
	}
}

void hopper_retire_windows(const struct hopper_keyring *keyring)
{
	bool stored_heads = stores_heads;

	stores_heads = HOPPER_HAS(FOLLOW) && hopper_sleep_seconds(&hopper_node.keyring);
	for (u32 place = 0; place < SENDER_COUNT; place++) {
		if (HOPPER_HAS(FOLLOW) && !keyring) {
			hopper_heads_remove(place);
		} else if (HOPPER_HAS(FOLLOW) && stores_heads && !senders[place].family) {
			restore(place);
		} else if (HOPPER_HAS(FOLLOW) && stores_heads && !stored_heads) {
			hopper_heads_owe(&senders[place]);
		}
		retire(keyring, &senders[place]);
	}
}

bool hopper_store_windows(bool in_any_case)
{
	bool stored = true;

	for (u32 place = 0; HOPPER_HAS(FOLLOW) && place < SENDER_COUNT; place++) {
		stored &= hopper_heads_store(&senders[place], place, in_any_case);
	}
	return stored;
}

u32 hopper_sleep_seconds(const struct hopper_keyring *keyring)
{
	const u8 *record = hopper_find(keyring->settings, HOPPER_RECORD_SLEEPS, "", 0);

	return record && hopper_record_len(record) == 4 ? hopper_get_be(32, record) : 0;
}
