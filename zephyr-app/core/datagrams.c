/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "datagrams.h"

struct datagram {
	struct hopper_flow ends; /* with no port and no flags */
	u32 id;
	u32 next_offset;
	u16 source_port;
	u16 destination_port;
	u16 tail_offset;
	u8 tail_len;
	bool in_order; /* so the fragment that a tail would wait for is still to come */
	u8 tail[HOPPER_LONGEST_TAIL];
};

/* Two threads may be sending one each. */
static struct datagram datagrams[2], *current;
static u8 newest;

static struct datagram *find(const struct hopper_packet *packet)
{
	for (int age = 0; age < 2; age++) {
		struct datagram *one = &datagrams[newest ^ age];

		if (one->id == packet->fragment_id &&
		    hopper_same(&one->ends, &packet->flow, sizeof(one->ends))) {
			return one;
		}
	}
	return NULL;
}

bool hopper_recall_ports(struct hopper_packet *packet)
{
	if (!packet->in_pieces) {
		return true;
	}
	if (!packet->fragment_offset) {
		datagrams[newest ^= 1] = (struct datagram){
			.ends = packet->flow,
			.id = packet->fragment_id,
			.source_port = packet->source_port,
			.destination_port = packet->destination_port,
			.in_order = true,
		};
	}
	current = find(packet);
	if (!current) {
		return false;
	}
	packet->source_port = current->source_port;
	packet->destination_port = current->destination_port;
	current->in_order &= packet->fragment_offset == current->next_offset;
	current->next_offset = packet->fragment_offset + packet->payload_len;
	return true;
}

void hopper_forget_datagram(void)
{
	current->ends.family = 0;
}

bool hopper_keep_tail(u32 offset, const u8 *tail, u32 len)
{
	if (!HOPPER_LONGEST_TAIL || len > sizeof(current->tail) || !current->in_order) {
		return false;
	}
	current->tail_offset = offset;
	current->tail_len = len;
	memcpy(current->tail, tail, len);
	return true;
}

u32 hopper_take_tail(u32 offset, u8 *payload)
{
	u32 len = current->tail_len;

	if (!HOPPER_LONGEST_TAIL || current->tail_offset + len != offset) {
		return 0;
	}
	memcpy(payload - len, current->tail, len);
	current->tail_len = 0;
	return len;
}
