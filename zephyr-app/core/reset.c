/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "reset.h"
#include "rewrite.h"

enum { RST = 0x04, ACK = 0x10 };
enum { SEQUENCE_AT = 4, ACKNOWLEDGED_AT = 8, FLAGS_AT = 13, CHECKSUM_AT = 16 };

/* Two neighbouring fields change places, which leaves every checksum as it was. */
static void exchange(u8 *first, size_t len)
{
	for (u8 *at = first; at < first + len; at++) {
		u8 kept = at[0];

		at[0] = at[len];
		at[len] = kept;
	}
}

static u16 sum_of_numbers_and_flags(const u8 *tcp)
{
	u32 sum = 0;

	for (int at = SEQUENCE_AT; at < FLAGS_AT; at += 2) {
		sum += hopper_get_be(16, tcp + at);
	}
	return hopper_fold(sum);
}

void hopper_reset_connection(size_t len)
{
	u8 *frame = hopper_node.frame, *tcp;
	struct hopper_packet packet;
	struct hopper_link link;
	size_t address_len;
	u32 sum;

	hopper_read_link(len, &link);
	if (!hopper_read_plain(&link, &packet) || packet.flow.protocol != HOPPER_PROTO_TCP ||
	    packet.in_pieces || frame[packet.header_at + FLAGS_AT] != HOPPER_SYN) {
		return;
	}
	tcp = frame + packet.header_at;
	address_len = hopper_address_len(packet.flow.family);
	exchange(frame, sizeof(hopper_node.mac));
	exchange(tcp - 2 * address_len, address_len);
	exchange(tcp, sizeof(packet.source_port));
	sum = (u16)~hopper_get_be(16, tcp + CHECKSUM_AT) + (u16)~sum_of_numbers_and_flags(tcp);
	hopper_put_be(32, tcp + ACKNOWLEDGED_AT, hopper_get_be(32, tcp + SEQUENCE_AT) + 1);
	hopper_put_be(32, tcp + SEQUENCE_AT, 0);
	tcp[FLAGS_AT] = RST | ACK;
	hopper_put_be(16, tcp + CHECKSUM_AT,
		      (u16)~hopper_fold(sum + sum_of_numbers_and_flags(tcp)));
	hopper_loop_back(frame, len);
}
