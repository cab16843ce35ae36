// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* common/ on hopperd's libraries, as a library for the tests. */
#include "bundle.h"
#include "chacha20.h"
#include "holes.h"
#include "message.h"
#include "poly1305.h"
#include "siphash.h"

const size_t core_allowances_size = sizeof(struct hopper_allowances);

static const struct hopper_broadcasts broadcasts = { 1, { { 192, 0, 2, 255 } } };

void core_chacha20(const u8 *key, const u8 *nonce, u32 counter, struct hopper_block *blocks, u32 count)
{
	struct hopper_chacha20 cipher;

	hopper_chacha20_start(&cipher, key, nonce, counter);
	while (count--)
		hopper_chacha20_block(&cipher, blocks++);
}

void core_poly1305(const u8 *key, const u8 *bytes, u32 len, u8 *out)
{
	struct hopper_poly1305 state;

	hopper_poly1305_start(&state, key);
	for (u32 at = 0; at < len; at += HOPPER_POLY1305_BLOCK)
		hopper_poly1305_block(&state, bytes + at);
	hopper_poly1305_finish(&state, key, out);
}

void core_siphash(const u8 *key, const u8 *bytes, u32 len, u8 *out)
{
	struct hopper_words words = { .count = len / 8 + 1 };

	memcpy(words.bytes, bytes, len);
	words.bytes[len | 7] = len;
	hopper_siphash_macs(key, 1, &words, out);
}

void core_siphash128(const u8 *key, const u8 *bytes, u32 len, u8 *out)
{
	struct hopper_input input = { .len = len };

	memcpy(input.bytes, bytes, len);
	hopper_siphash_keys(key, 1, &input, out);
}

/* `key` may be null. */
void core_blake3(const u8 *key, const u8 *bytes, u32 len, u8 *out)
{
	struct hopper_blake3_stream stream;

	if (key)
		hopper_blake3_start_keyed(&stream, key);
	else
		hopper_blake3_start(&stream);
	hopper_blake3_update(&stream, bytes, len / 3);
	hopper_blake3_update(&stream, bytes + len / 3, len - len / 3);
	hopper_blake3_finish(&stream, out);
}

/* Junk follows a short frame, so a verdict that depends on it shows. */
static int parse(const u8 *frame, u32 len, struct hopper_head *head, struct hopper_packet *packet)
{
	struct hopper_link link;

	memset(head, HOPPER_IP_PROTOCOL, sizeof(*head));
	memcpy(head, frame, len < sizeof(*head) ? len : sizeof(*head));
	hopper_parse_link(head, len, &link);
	return hopper_parse(head, &link, packet);
}

static void derive(const struct hopper_params *params, const u8 *roots, const struct hopper_flow *flow,
		   struct hopper_keys *keys)
{
	struct hopper_input work;

	hopper_derive_receiver(params->suite, roots, hopper_key_count(params), flow, &work, keys->bytes);
	hopper_derive_flow(params->suite, keys->bytes, hopper_key_count(params), flow, &work, keys->bytes);
}

static enum hopper_verdict verify(u8 *frame, u32 len, u8 epoch, const struct hopper_params *params, const u8 *roots,
				  bool opens)
{
	struct hopper_message message;
	struct hopper_packet packet;
	struct hopper_keys keys;
	struct hopper_head head;
	enum hopper_verdict verdict = parse(frame, len, &head, &packet);

	if (verdict != HOPPER_PASSED)
		return verdict;
	if (packet.claims_broadcast && !hopper_is_broadcast(&broadcasts, &packet.flow))
		return HOPPER_MALFORMED;
	if (packet.epoch != epoch)
		return HOPPER_UNKNOWN_EPOCH;
	message = hopper_message_of(&head, &packet, params, frame, hopper_is_to_group(&broadcasts, &packet.flow));
	if (!hopper_read_tag(&packet, message.tag, params, &broadcasts))
		return HOPPER_MALFORMED;
	verdict = hopper_check_fields(&packet, true);
	if (verdict != HOPPER_PASSED)
		return verdict;
	derive(params, roots, &packet.keyed, &keys);
	if (opens)
		return hopper_message_check(&message, &packet, keys.bytes, NULL, params->macs);
	return hopper_message_has_macs(&message, &packet, keys.bytes, NULL, params->macs) ? HOPPER_PASSED :
											    HOPPER_BAD_TAG;
}

/* The verdict of a node with every root key of one epoch. If it `opens` the seal too, it decrypts the frame. */
const char *core_verify(u8 *frame, u32 len, u8 epoch, const struct hopper_params *params, const u8 *roots, bool opens)
{
	static const char *const names[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };

	return names[verify(frame, len, epoch, params, roots, opens)];
}

/* The verdict of a bundle's legacy rules on an untagged frame. `allowances` starts as zeros. */
int core_admit(const u8 *bytes, size_t len, const u8 *frame, u32 frame_len, struct hopper_allowances *allowances,
	       u64 now)
{
	struct hopper_bundle bundle;
	const struct hopper_legacy *legacy = &bundle.summary.legacy;
	struct hopper_packet packet;
	struct hopper_origin origin;
	struct hopper_link link;
	struct hopper_head head;
	u32 rule;

	if (hopper_bundle_parse(&bundle, bytes, len) || parse(frame, frame_len, &head, &packet) != HOPPER_UNTAGGED)
		return HOPPER_MALFORMED;
	hopper_parse_link(&head, frame_len, &link);
	rule = hopper_rule_of(legacy, &head, &link);
	hopper_read_origin(&origin, &head, &link, frame + 6, 1);
	if (!hopper_rule_holds(legacy, bundle.legacy_senders, rule, &origin))
		return HOPPER_UNTAGGED;
	return hopper_charge(allowances, legacy, rule, &origin, now);
}

/* Reads a tagged frame, decrypts it, blanks our headers and the tag, and writes them again from what it read. */
bool core_rewrite(u8 *frame, u32 len, const struct hopper_params *params, const u8 *roots)
{
	struct hopper_message message;
	struct hopper_packet packet;
	struct hopper_keys keys;
	struct hopper_head head;

	if (parse(frame, len, &head, &packet) != HOPPER_PASSED ||
	    !hopper_read_tag(&packet, hopper_tag_of(&head, &packet), params, &broadcasts) ||
	    verify(frame, len, packet.epoch, params, roots, true) != HOPPER_PASSED)
		return false;
	memset(frame + packet.header_at, 0xff,
	       HOPPER_HEADER_LEN + packet.tag_len + (packet.in_pieces ? HOPPER_FRAGMENT_LEN : 0));
	hopper_write_header(frame + packet.header_at, &packet);
	if (packet.in_pieces)
		hopper_write_fragment(frame + hopper_payload_at(&packet), &packet);
	derive(params, roots, &packet.keyed, &keys);
	message = hopper_message_of(&head, &packet, params, frame, hopper_is_to_group(&broadcasts, &packet.flow));
	message.tag = frame + packet.header_at + HOPPER_HEADER_LEN;
	return hopper_message_tag(&message, &packet, keys.bytes);
}

void core_derive(u8 suite, const u8 *root, const u8 *stored_flow, u8 *receiver_key, u8 *flow_key)
{
	struct hopper_input work;
	struct hopper_flow flow;

	memcpy(&flow, stored_flow, sizeof(flow));
	if (hopper_has_network(&flow))
		hopper_cut_flow(&flow, NULL);
	hopper_derive_receiver(suite, root, 1, &flow, &work, receiver_key);
	hopper_derive_flow(suite, receiver_key, 1, &flow, &work, flow_key);
}

bool core_window_accept(struct hopper_window *window, u64 sequence)
{
	return hopper_window_accept(window, sequence);
}

const size_t core_page_size = sizeof(struct hopper_holes);

/* As a receiver with one page of holes, which it never turns. */
bool core_window_take(struct hopper_window *window, struct hopper_holes *page, u64 sequence, u64 now)
{
	enum hopper_arrival arrival;
	struct hopper_hole left;

	while ((arrival = hopper_window_offer(window, sequence, &left)) == HOPPER_AHEAD)
		if (left.missing)
			hopper_holes_add(page, &left, now, false);
	return arrival == HOPPER_FRESH || (arrival == HOPPER_BEHIND && hopper_holes_fill(page, sequence, now));
}

void core_window_restore(struct hopper_window *window, u64 head)
{
	hopper_window_restore(window, head);
}

const char *core_bundle_error(const u8 *bytes, size_t len)
{
	struct hopper_bundle bundle;

	return hopper_bundle_parse(&bundle, bytes, len);
}
