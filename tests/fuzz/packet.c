// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The input is a byte of choices, and a frame. It goes through all that reads a frame before any key is used. */
#include "fuzz.h"
#include "plain.h"
#include "quotation.h"
#include "secret.h"

enum choice { HAS_KEYS = 1, ODD_TAG = 2, NO_BROADCASTS = 4, NO_SENDERS = 8, NOT_FRAMED = 16, SEALED = 32 };

static const struct hopper_broadcasts broadcasts = { 2, { { 192, 0, 2, 255 }, { 255, 255, 255, 255 } } };
static const struct hopper_controllers controllers = { {
	{ { 192, 0, 2, 1 }, { 0x12, 0x91 }, HOPPER_IPV4 },
	{ { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 }, { 0x12, 0x91 }, HOPPER_IPV6 },
} };
static const struct hopper_legacy legacy = {
	.rates = { [HOPPER_RULE_ARP... HOPPER_RULE_VRRP] = 100, [HOPPER_RULE_CUSTOM... HOPPER_RULE_CUSTOM + 1] = 100 },
	.types = { 0x88b8 },
	.ports = { 0, 4789 },
	.restricted = 1 << HOPPER_RULE_ARP | 1 << HOPPER_RULE_DHCP,
	.sender_count = 2,
};
static const struct hopper_legacy_senders senders = { {
	{ HOPPER_RULE_ARP, HOPPER_IPV4, { 192, 0, 2, 1 } },
	{ HOPPER_RULE_DHCP, HOPPER_ETHERNET, { 2, 0, 0, 0, 0, 1 } },
} };

/* All that was concluded from a frame. */
struct reading {
	struct hopper_packet tagged, plain;
	int verdict, always_dropped, control, type, to_group, is_plain, rule, holds;
	struct hopper_error restored;
};

static void read_tagged(const struct hopper_head *head, struct reading *out, struct input frame, u8 choices)
{
	struct hopper_params params = { .suite = choices & SEALED ? HOPPER_SIPHASH_CHACHA20 : HOPPER_AES_SHA256,
					.macs = choices & ODD_TAG ? 9 : 10,
					.mac_len = 2 };
	const struct hopper_broadcasts *listed = choices & NO_BROADCASTS ? NULL : &broadcasts;
	struct hopper_packet *packet = &out->tagged;
	u8 header[HOPPER_HEADER_LEN];

	assert(hopper_complete_params(&params));
	assert(hopper_payload_at(packet) + packet->payload_len <= frame.len);
	hopper_write_header(header, packet);
	assert(!memcmp(header, frame.bytes + packet->header_at, HOPPER_HEADER_LEN));
	if (packet->in_pieces) {
		hopper_write_fragment(header, packet);
		assert(!memcmp(header, frame.bytes + hopper_payload_at(packet), HOPPER_FRAGMENT_LEN));
	}
	out->verdict = hopper_read_tag(packet, hopper_tag_of(head, packet), &params, listed) ?
			       hopper_check_fields(packet, choices & HAS_KEYS) :
			       HOPPER_MALFORMED;
	out->always_dropped = hopper_is_always_dropped(&packet->flow, out->verdict);
	out->control = hopper_check_control(&controllers, packet);
	out->to_group = hopper_is_to_group(listed, &packet->flow);
	if (packet->flow.family == HOPPER_ETHERNET)
		out->type = hopper_original_type(packet);
	/* As if the ciphertext were what it decrypts to. */
	if (out->verdict == HOPPER_PASSED && hopper_is_encrypted(&packet->flow))
		out->verdict = hopper_check_decrypted(packet, frame.bytes + hopper_payload_at(packet));
}

static u16 checksum(const u8 *bytes, u32 len)
{
	u32 sum = 0;

	for (u32 at = 0; at < len; at += 2)
		sum += hopper_get_be(16, bytes + at);
	return sum % 0xffff;
}

static void clamp(const u8 *tcp, u8 family)
{
	struct input header = { tcp, tcp[12] >> 4 < 5 ? 20 : (tcp[12] >> 4) * 4 };
	u8 *copy = copy_of(header, 0);

	hopper_clamp_mss((void *)copy, hopper_largest_mss(family, 1500, 20));
	assert(checksum(copy, header.len) == checksum(tcp, header.len));
	free(copy);
}

/* An error's checksums come out right, whatever they were. */
static void shorten(const u8 *ip, u8 family)
{
	u32 len = hopper_shortest_error(family), at = hopper_ip_header_len(family);
	struct hopper_error error;

	memcpy(&error, ip, len);
	hopper_shorten_error(&error, family);
	if (family == HOPPER_IPV4)
		assert(!checksum(error.bytes, at) && !checksum(error.bytes + at, len - at));
	else
		assert((checksum(error.bytes + 8, len - 8) + len - at + HOPPER_PROTO_ICMPV6) % 0xffff == 0);
}

static void restore(const struct hopper_head *head, const struct hopper_link *link, struct reading *out)
{
	struct hopper_quotation quotation;
	u32 len;

	if (!hopper_read_quotation(&quotation, head, link))
		return;
	len = hopper_finish_quotation(&quotation);
	assert(link->at + len <= link->len);
	memcpy(&out->restored, &quotation.error, len);
}

static void read_untagged(const struct hopper_head *head, const struct hopper_link *link, struct reading *out,
			  struct input frame, u8 choices)
{
	struct hopper_packet *packet = &out->plain;
	struct hopper_origin origin;

	out->rule = hopper_rule_of(&legacy, head, link);
	if (out->rule) {
		hopper_read_origin(&origin, head, link, frame.bytes, 1);
		out->holds = hopper_rule_holds(&legacy, choices & NO_SENDERS ? NULL : &senders, out->rule, &origin);
	}
	out->is_plain = hopper_parse_plain(head, link, packet);
	hopper_guess_flow(packet);
	if ((packet->flow.family == HOPPER_IPV4 || packet->flow.family == HOPPER_IPV6) &&
	    hopper_quotes_payload(frame.bytes + link->at, packet->flow.family, frame.len - link->at))
		shorten(frame.bytes + link->at, packet->flow.family);
	if (hopper_is_icmp_error(packet))
		restore(head, link, out);
	if (!out->is_plain)
		return (void)memset(packet, 0, sizeof(*packet));
	assert(packet->header_at + packet->payload_len <= frame.len);
	if (packet->flow.protocol == HOPPER_PROTO_TCP && !packet->fragment_offset)
		clamp(frame.bytes + packet->header_at, packet->flow.family);
}

static void read_frame(struct input frame, u8 choices, u8 junk, struct reading *out)
{
	struct hopper_head *head = memset(malloc(sizeof(*head)), junk, sizeof(*head));
	struct hopper_link link;

	memset(out, 0, sizeof(*out));
	memcpy(head, frame.bytes, frame.len < sizeof(*head) ? frame.len : sizeof(*head));
	hopper_parse_link(head, frame.len, &link);
	/* As a host sees an IP packet. */
	if (choices & NOT_FRAMED && frame.len)
		link = (struct hopper_link){ frame.len, frame.bytes[0] & 0x20 ? HOPPER_TYPE_IPV6 : HOPPER_TYPE_IPV4, 0,
					     0 };
	out->verdict = hopper_parse(head, &link, &out->tagged);
	if (out->verdict == HOPPER_PASSED)
		read_tagged(head, out, frame, choices);
	else
		memset(&out->tagged, 0, sizeof(out->tagged));
	if (out->verdict == HOPPER_UNTAGGED)
		read_untagged(head, &link, out, frame, choices);
	free(head);
}

/* What lies past a frame's end is an earlier frame, and must decide nothing. */
int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	static const u8 junk[] = { 0xff, HOPPER_IP_PROTOCOL, 0x81 };
	struct input frame = { bytes, len };
	u8 choices = take_byte(&frame);
	struct reading first, other;

	read_frame(frame, choices, 0, &first);
	for (size_t i = 0; i < sizeof(junk); i++) {
		read_frame(frame, choices, junk[i], &other);
		assert(!memcmp(&first, &other, sizeof(first)));
	}
	return 0;
}
