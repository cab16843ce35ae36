// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "message.h"
#include "rewrite.h"
#include "hopperd/datagram.h"

enum { KEYS_AT = 4 }; /* in a packed epoch */

struct hopper_flow control_flow_reverse(const struct hopper_flow *flow)
{
	struct hopper_flow back = *flow;

	back.flags ^= HOPPER_REPLY;
	hopper_copy16(back.receiver, flow->sender);
	hopper_copy16(back.sender, flow->receiver);
	return back;
}

static bool read_epoch(struct control_epoch *epoch, const struct hopper_epoch_summary *summary,
		       struct hopper_records records)
{
	struct hopper_records flows = records;
	const u8 *flow = hopper_records_next(&flows, HOPPER_RECORD_FLOW), *receiver;
	struct hopper_input work;
	struct hopper_flow back;

	if (!flow)
		return false;
	memcpy(&epoch->flow, flow, sizeof(epoch->flow));
	back = control_flow_reverse(&epoch->flow);
	do
		receiver = hopper_records_next(&records, HOPPER_RECORD_RECEIVER);
	while (receiver && (receiver[0] != back.family || memcmp(receiver + 1, back.receiver, sizeof(back.receiver))));
	if (!receiver)
		return false;

	epoch->params = summary->params;
	epoch->id = hopper_epoch_id(summary->number, true);
	memcpy(epoch->up.bytes, flow + sizeof(epoch->flow), hopper_key_count(&epoch->params) * HOPPER_KEY_LEN);
	return hopper_derive_flow(epoch->params.suite, receiver + sizeof(struct hopper_address),
				  hopper_key_count(&epoch->params), &back, &work, epoch->down.bytes);
}

void control_keys_read(struct control_keys *keys, const struct hopper_bundle *bundle)
{
	const struct hopper_summary *summary = &bundle->summary;

	hopper_wipe(keys, sizeof(*keys));
	keys->controllers = summary->controllers;
	for (u32 i = 0; i < summary->control_count; i++) {
		u32 place = i ^ summary->control[1].sends;

		keys->count += read_epoch(&keys->epochs[keys->count], &summary->control[place],
					  bundle->control_records[place]);
	}
}

size_t control_epoch_pack(const struct control_epoch *epoch, u8 *out)
{
	const u8 start[KEYS_AT] = { epoch->id, epoch->params.suite, epoch->params.macs, epoch->params.mac_len };
	size_t keys_len = hopper_key_count(&epoch->params) * HOPPER_KEY_LEN;

	memcpy(out, start, sizeof(start));
	memcpy(out + KEYS_AT, epoch->up.bytes, keys_len);
	memcpy(out + KEYS_AT + keys_len, epoch->down.bytes, keys_len);
	return KEYS_AT + 2 * keys_len;
}

size_t control_epoch_unpack(struct control_epoch *epoch, const u8 *bytes, size_t len)
{
	size_t keys_len;

	if (len < KEYS_AT || !hopper_is_control(bytes[0]) || !hopper_is_built(bytes[1]))
		return 0;
	epoch->id = bytes[0];
	epoch->params = (struct hopper_params){ .suite = bytes[1], .macs = bytes[2], .mac_len = bytes[3] };
	keys_len = hopper_key_count(&epoch->params) * HOPPER_KEY_LEN;
	if (!hopper_complete_params(&epoch->params) || len < KEYS_AT + 2 * keys_len)
		return 0;
	memcpy(epoch->up.bytes, bytes + KEYS_AT, keys_len);
	memcpy(epoch->down.bytes, bytes + KEYS_AT + keys_len, keys_len);
	return KEYS_AT + 2 * keys_len;
}

static u32 sum_words(const u8 *bytes, size_t len)
{
	u32 sum = 0;

	for (size_t i = 0; i < len; i++)
		sum += bytes[i] << (i % 2 ? 0 : 8);
	return sum;
}

/* The padding of an IPv4 address adds nothing, so one sum serves both families. */
static u16 udp_checksum(const struct hopper_flow *flow, const u8 *udp, size_t len)
{
	u32 sum = sum_words(flow->sender, sizeof(flow->sender)) + sum_words(flow->receiver, sizeof(flow->receiver)) +
		  HOPPER_PROTO_UDP + len + sum_words(udp, len);

	sum = hopper_fold(sum);
	return sum == 0xffff ? sum : ~sum;
}

size_t datagram_tag(const struct control_epoch *epoch, u16 instance, u64 sequence, const u8 *message, size_t len,
		    u8 *out)
{
	const struct hopper_packet packet = { .flow = epoch->flow,
					      .sequence = sequence,
					      .instance = instance,
					      .tag_len = epoch->params.tag_len,
					      .epoch = epoch->id };
	u8 *udp = out + hopper_payload_at(&packet);
	const struct hopper_message tagged = { &epoch->params,	     out,  out + HOPPER_HEADER_LEN, udp,
					       UDP_HEADER_LEN + len, false };

	hopper_write_header(out, &packet);
	memcpy(udp + UDP_HEADER_LEN, message, len);
	len += UDP_HEADER_LEN;
	memcpy(udp, packet.flow.port, 2);
	memcpy(udp + 2, packet.flow.port, 2);
	hopper_put_be(32, udp + 4, len << 16);
	hopper_put_be(16, udp + 6, udp_checksum(&packet.flow, udp, len));
	hopper_message_tag(&tagged, &packet, epoch->up.bytes);
	return hopper_payload_at(&packet) + len;
}

static enum hopper_verdict check(const struct control_keys *keys, const struct control_epoch *epoch,
				 struct hopper_head *head, u8 *ip, struct hopper_packet *packet)
{
	const struct hopper_flow expected = control_flow_reverse(&epoch->flow);
	bool to_us = packet->flow.family == expected.family &&
		     !memcmp(packet->flow.receiver, expected.receiver, sizeof(expected.receiver));
	const struct hopper_message message = hopper_message_of(head, packet, &epoch->params, ip, false);
	enum hopper_verdict verdict;

	if (!hopper_read_tag(packet, message.tag, &epoch->params, NULL))
		return HOPPER_MALFORMED;
	verdict = hopper_check_fields(packet, to_us);
	if (verdict != HOPPER_PASSED)
		return verdict;
	if (hopper_check_control(&keys->controllers, packet) != HOPPER_PASSED ||
	    memcmp(&packet->flow, &expected, sizeof(expected)))
		return HOPPER_WRONG_PORT;
	verdict = hopper_message_check(&message, packet, epoch->down.bytes, NULL, epoch->params.macs);
	if (verdict != HOPPER_PASSED)
		return verdict;
	return packet->destination_port == packet->source_port ? HOPPER_PASSED : HOPPER_UNSOLICITED;
}

static bool claims_controller(const struct control_keys *keys, const struct hopper_packet *packet)
{
	return packet->flow.flags == HOPPER_REPLY && hopper_check_control(&keys->controllers, packet) == HOPPER_PASSED;
}

enum hopper_verdict datagram_untag(const struct control_keys *keys, u8 *ip, size_t len, struct reply *reply)
{
	const struct hopper_link link = { .len = len,
					  .type = len && ip[0] >> 4 == 6 ? HOPPER_TYPE_IPV6 : HOPPER_TYPE_IPV4 };
	struct hopper_head head = { 0 };
	enum hopper_verdict verdict;

	reply->message = NULL;
	memcpy(head.bytes, ip, len < sizeof(head) ? len : sizeof(head));
	verdict = hopper_parse(&head, &link, &reply->packet);
	if (verdict != HOPPER_PASSED)
		return verdict;
	for (reply->epoch = 0; reply->epoch < keys->count; reply->epoch++) {
		if (keys->epochs[reply->epoch].id != reply->packet.epoch)
			continue;
		verdict = check(keys, &keys->epochs[reply->epoch], &head, ip, &reply->packet);
		if (verdict == HOPPER_PASSED || (verdict == HOPPER_NO_KEY && claims_controller(keys, &reply->packet))) {
			reply->message = ip + hopper_payload_at(&reply->packet) + UDP_HEADER_LEN;
			reply->len = reply->packet.payload_len - UDP_HEADER_LEN;
		}
		return verdict;
	}
	return HOPPER_UNKNOWN_EPOCH;
}
