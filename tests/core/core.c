// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* common/ on OpenSSL, as a library for the tests. */
#include <openssl/evp.h>

#include "blake3.h"
#include "bundle.h"
#include "speck.h"
#include "window.h"

const size_t core_allowances_size = sizeof(struct hopper_allowances);

void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (!hopper_uses_aes(suite))
		return hopper_speck_cbc(keys, count, input, out);
	for (; count; count--, keys += HOPPER_KEY_LEN, out += HOPPER_KEY_LEN) {
		u8 iv[16] = { 0 }, blocks[sizeof(input->bytes)];
		EVP_CIPHER_CTX *cipher;
		int len;

		cipher = EVP_CIPHER_CTX_new();
		EVP_EncryptInit(cipher, EVP_aes_128_cbc(), keys, iv);
		EVP_EncryptUpdate(cipher, blocks, &len, input->bytes, (input->len + 15) & ~15);
		EVP_CIPHER_CTX_free(cipher);
		memcpy(out, blocks + len - 16, 16);
	}
}

void core_blake3(const u8 *bytes, u32 len, u8 *out)
{
	struct hopper_blake3_stream stream;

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

static void compute_macs(const struct hopper_params *params, const u8 *roots, const struct hopper_packet *packet,
			 const u8 *frame, struct hopper_keys *macs)
{
	static u8 message[1 << 17];
	u32 len = HOPPER_HEADER_LEN + packet->payload_len;
	struct hopper_input input;

	hopper_derive_receiver(params->suite, roots, params->macs, &packet->flow, &input, macs->bytes);
	hopper_derive_flow(params->suite, macs->bytes, params->macs, &packet->flow, &input, macs->bytes);
	memcpy(message, frame + packet->header_at, HOPPER_HEADER_LEN);
	memcpy(message + HOPPER_HEADER_LEN, frame + hopper_payload_at(packet), packet->payload_len);
	if (hopper_uses_aes(params->suite))
		EVP_Digest(message, len, input.bytes, NULL, EVP_sha256(), NULL);
	else
		core_blake3(message, len, input.bytes);
	hopper_compute_macs(params->suite, macs->bytes, params->macs, &input, macs->bytes);
}

/* The verdict of a forwarder that holds every root key of one epoch. */
const char *core_verify(const u8 *frame, u32 len, u8 epoch, const struct hopper_params *params, const u8 *roots)
{
	static const char *const names[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };
	struct hopper_packet packet;
	struct hopper_keys macs;
	struct hopper_head head;
	int verdict = parse(frame, len, &head, &packet);

	if (verdict == HOPPER_PASSED && packet.claims_broadcast)
		verdict = HOPPER_MALFORMED;
	if (verdict == HOPPER_PASSED)
		verdict = packet.epoch == epoch ? hopper_check_fields(&head, &packet, params, true) :
						  HOPPER_UNKNOWN_EPOCH;
	if (verdict != HOPPER_PASSED)
		return names[verdict];
	compute_macs(params, roots, &packet, frame, &macs);
	if (!hopper_tag_matches(hopper_tag_of(&head, &packet), params->mac_len, NULL, params->macs, macs.bytes))
		verdict = HOPPER_BAD_TAG;
	return names[verdict];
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

/* Reads a tagged frame, blanks our headers and the tag, and writes them again from what it read. */
bool core_rewrite(u8 *frame, u32 len, const struct hopper_params *params, const u8 *roots)
{
	struct hopper_packet packet;
	struct hopper_keys macs;
	struct hopper_head head;

	if (parse(frame, len, &head, &packet) != HOPPER_PASSED)
		return false;
	memset(frame + packet.header_at, 0xff,
	       HOPPER_HEADER_LEN + packet.tag_len + (packet.in_pieces ? HOPPER_FRAGMENT_LEN : 0));
	hopper_write_header(frame + packet.header_at, &packet);
	if (packet.in_pieces)
		hopper_write_fragment(frame + hopper_payload_at(&packet), &packet);
	compute_macs(params, roots, &packet, frame, &macs);
	hopper_write_tag(frame + packet.header_at + HOPPER_HEADER_LEN, params, macs.bytes);
	return true;
}

void core_derive(u8 suite, const u8 *root, const u8 *stored_flow, u8 *receiver_key, u8 *flow_key)
{
	struct hopper_input work;
	struct hopper_flow flow;

	memcpy(&flow, stored_flow, sizeof(flow));
	hopper_derive_receiver(suite, root, 1, &flow, &work, receiver_key);
	hopper_derive_flow(suite, receiver_key, 1, &flow, &work, flow_key);
}

bool core_window_accept(struct hopper_window *window, u64 sequence)
{
	return hopper_window_accept(window, sequence);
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
