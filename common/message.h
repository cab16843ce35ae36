/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tagging and checking a packet that lies flat in memory, in any suite. BPF takes the same steps by its own means. */
#ifndef HOPPER_MESSAGE_H
#define HOPPER_MESSAGE_H

#include "tag.h"

struct hopper_part {
	const u8 *bytes;
	size_t len;
};

/*
 * Each platform supplies these from its own library, for the suites that it builds. Those that can fail return false,
 * and no tag is then made or accepted.
 */

/* out[i] = CBC(keys[i], input) with AES-128, for `count` keys. `out` may be `keys`. */
bool hopper_aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out);
/* The parts are our header and the payload, in that order. */
bool hopper_sha256(const struct hopper_part *parts, u32 count, u8 *digest);
/* XORs the bytes with the key stream from block `counter` on. The key has 32 bytes, and the nonce 12. */
void hopper_chacha20(const u8 *key, const u8 *nonce, u32 counter, u8 *bytes, size_t len);
/* The parts come to a whole number of blocks. */
void hopper_poly1305(const u8 *key, const struct hopper_part *parts, u32 count, u8 *out);

/* The three may lie anywhere. A tag that is to be checked has 16 readable bytes after it. */
struct hopper_message {
	const struct hopper_params *params;
	const u8 *header;
	u8 *tag;
	u8 *payload;
	u32 len; /* of the payload */
	bool to_group;
};

/* Of a parsed packet. `start` is where the bytes that `head` copies lie. */
HOPPER_INLINE struct hopper_message hopper_message_of(struct hopper_head *head, const struct hopper_packet *packet,
						      const struct hopper_params *params, u8 *start, bool to_group)
{
	u8 *header = head->bytes + packet->header_at;

	return (struct hopper_message){
		params,	 header, header + HOPPER_HEADER_LEN, start + hopper_payload_at(packet), packet->payload_len,
		to_group
	};
}

/* The digest of the paper's suites, as an input for hopper_cbc(). */
bool hopper_hash(u8 suite, const struct hopper_part *parts, u32 count, struct hopper_input *digest);
/* out[i] = CBC(keys[i], input) in the paper's suites. */
bool hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out);
/* The seal over the parts, under the one-time key that a flow's two seal keys and the nonce give. */
void hopper_seal_parts(const u8 *key, const u8 *nonce, bool to_group, const struct hopper_part *parts, u32 count,
		       u8 *seal);

/* Writes the tag under all of the flow's keys, and encrypts the payload if the flow says so. */
bool hopper_message_tag(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *keys);

/* Whether `count` MACs are right. `indices` is as for hopper_tag_matches(). */
bool hopper_message_has_macs(const struct hopper_message *message, const struct hopper_packet *packet, const u8 *keys,
			     const u8 *indices, u32 count);

/*
 * All that a receiver checks with keys: the MACs, and in a sealed suite the seal, whose keys follow theirs. It then
 * decrypts, and makes the checks that had to wait for that, which fill in the packet's ports.
 */
enum hopper_verdict hopper_message_check(const struct hopper_message *message, struct hopper_packet *packet,
					 const u8 *keys, const u8 *indices, u32 count);

/* The part of that which follows the MACs. */
enum hopper_verdict hopper_message_open(const struct hopper_message *message, struct hopper_packet *packet,
					const u8 *seal_keys);

#endif
