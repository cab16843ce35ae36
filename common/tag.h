/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What key derivation, the MACs and the seal take in, and the tag's layout. Keys and MACs travel as arrays of 16-byte
 * slots, so a platform can run them side by side.
 */
#ifndef HOPPER_TAG_H
#define HOPPER_TAG_H

#include "fields.h"

/* One input to key derivation, or a digest, padded with zeros. */
struct hopper_input {
	u8 bytes[HOPPER_DIGEST_LEN];
	u8 len;
	bool derives; /* the result is a key, so a cipher with 8-byte blocks runs twice */
} __attribute__((aligned(8)));

enum { HOPPER_MIN_WORDS = 5, HOPPER_MAX_WORDS = 9 };

/* What a sealed tag's MACs cover, as SipHash's words: the last byte is the length of the rest. */
struct hopper_words {
	u8 bytes[8 * HOPPER_MAX_WORDS];
	u32 count;
} __attribute__((aligned(8)));

struct hopper_keys {
	u8 bytes[HOPPER_MAX_MACS * HOPPER_KEY_LEN];
} __attribute__((aligned(8)));

/* out[i] = PRF(keys[i], input) for `count` keys. `out` may be `keys`. message.c has it, and BPF its own. */
#ifndef HOPPER_PRF_LINKAGE
#define HOPPER_PRF_LINKAGE
#endif
HOPPER_PRF_LINKAGE bool hopper_prf(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out);

HOPPER_INLINE void hopper_derivation_input(struct hopper_input *input, u8 family, u32 prefix, const u8 *address)
{
	u64 high = hopper_get_be(64, address), low = hopper_get_be(64, address + 8);

	/* In whole words, which a CPU can read again at once. */
	hopper_put_be(64, input->bytes, (u64)((u32)family << 24 | prefix) << 32 | high >> 32);
	hopper_put_be(64, input->bytes + 8, high << 32 | low >> 32);
	hopper_put_be(64, input->bytes + 16, low << 32);
	hopper_put_be(64, input->bytes + 24, 0ull);
	input->len = 4 + hopper_address_len(family);
	input->derives = true;
}

/* Both take a flow with cut addresses. `work` is the caller's because BPF has little stack. */
HOPPER_INLINE bool hopper_derive_receiver(u8 suite, const u8 *root_keys, u32 count, const struct hopper_flow *flow,
					  struct hopper_input *work, u8 *out)
{
	hopper_derivation_input(work, flow->family, flow->receiver_free << 16, flow->receiver);
	return hopper_prf(suite, root_keys, count, work, out);
}

HOPPER_INLINE bool hopper_derive_flow(u8 suite, const u8 *receiver_keys, u32 count, const struct hopper_flow *flow,
				      struct hopper_input *work, u8 *out)
{
	u32 prefix = (u32)flow->flags << 26 | (u32)flow->protocol << 16 | hopper_get_be(16, flow->port);

	hopper_derivation_input(work, flow->family, prefix, flow->sender);
	if (flow->sender_free)
		work->bytes[work->len & 0x1f] = flow->sender_free;
	work->len += hopper_is_sealed(suite);
	return hopper_prf(suite, receiver_keys, count, work, out);
}

/* Makes `digest`, in whose bytes a hash has put its result, an input for the MACs of the paper's suites. */
HOPPER_INLINE void hopper_finish_digest(struct hopper_input *digest)
{
	digest->len = HOPPER_DIGEST_LEN;
	digest->derives = false;
}

/* Writes the sender's address and the receiver's into zeros, and returns their length. */
HOPPER_INLINE u32 hopper_write_ends(u8 *to, const struct hopper_flow *flow)
{
	u32 len = hopper_address_len(flow->family);

	hopper_copy16(to, flow->sender);
	hopper_copy16(to + len, flow->receiver);
	return 2 * len;
}

HOPPER_INLINE void hopper_sealed_input(struct hopper_words *input, const struct hopper_flow *flow, const u8 *header,
				       const u8 *seal, u32 payload_len)
{
	enum { LEN_AT = HOPPER_HEADER_LEN + HOPPER_TAG_SEAL_LEN, ENDS_AT = LEN_AT + 4 };
	u32 len;

	hopper_copy16(input->bytes, header);
	hopper_copy16(input->bytes + HOPPER_HEADER_LEN, seal);
	hopper_put_be(64, input->bytes + LEN_AT, (u64)payload_len << 32 | ENDS_AT);
	input->count = HOPPER_MIN_WORDS;
	if (!hopper_has_network(flow))
		return;
	len = ENDS_AT + hopper_write_ends(input->bytes + ENDS_AT, flow);
	hopper_put_be(32, input->bytes + len, len);
	input->count = len / 8 + 1;
}

/* Writes the MACs and the padding. */
HOPPER_INLINE void hopper_write_macs(u8 *tag, const struct hopper_params *params, const u8 *macs)
{
	u32 count = params->macs, mac_len = params->mac_len;

	memset(tag + params->tag_len - 4, 0, 4);
	tag += hopper_macs_at(params);
	for (; count; count--, macs += HOPPER_KEY_LEN)
		for (u32 i = 0; i < mac_len; i++)
			*tag++ = macs[i];
}

/*
 * Compares `count` MACs with the tag, in a time that does not depend on which differ. `indices` gives their places
 * in it, or is null for all in order. Reads, and ignores, up to 16 bytes past the tag.
 */
HOPPER_INLINE bool hopper_tag_matches(const u8 *tag, const struct hopper_params *params, const u8 *indices, u32 count,
				      const u8 *macs)
{
	u32 mac_len = params->mac_len, at = hopper_macs_at(params);
	u64 low = mac_len >= 8 ? ~0ull : (1ull << 8 * mac_len) - 1;
	u64 high = mac_len <= 8 ? 0 : ~0ull >> 8 * (16 - mac_len);
	u64 low_difference = 0, high_difference = 0;

	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_MAX_MACS && i < count; i++, macs += HOPPER_KEY_LEN) {
		const u8 *claimed = tag + ((at + (indices ? indices[i] : i) * mac_len) & (HOPPER_MAX_TAG - 1));

		low_difference |= hopper_get_le(64, claimed) ^ hopper_get_le(64, macs);
		high_difference |= hopper_get_le(64, claimed + 8) ^ hopper_get_le(64, macs + 8);
	}
	return !((low_difference & low) | (high_difference & high));
}

/* In a time that does not depend on where they differ. */
HOPPER_INLINE bool hopper_seal_matches(const u8 *tag, const u8 *seal)
{
	return !((hopper_get_le(64, tag) ^ hopper_get_le(64, seal)) |
		 (hopper_get_le(64, tag + 8) ^ hopper_get_le(64, seal + 8)));
}

/*
 * The seal covers `front`, the bulk of the payload, zeros up to a multiple of 16, and `lengths`. That is RFC 8439's
 * input whether the bulk is the end of the associated data or the ciphertext.
 */
struct hopper_sealing {
	u8 front[64];
	u8 lengths[16];
	u32 front_len;
	u32 bulk_at; /* in the payload */
	u32 bulk_len;
} __attribute__((aligned(8)));

enum { HOPPER_NONCE_AT = 4 };

/* Reads the first 8 bytes of an encrypted payload, or as many as stay clear. */
HOPPER_INLINE void hopper_plan_seal(struct hopper_sealing *sealing, const struct hopper_packet *packet,
				    const u8 *header, const u8 *payload, u32 len)
{
	u32 at = packet->flow.family == HOPPER_IPV6 ? 48 : 32, clear = len;

	memset(sealing, 0, sizeof(*sealing));
	hopper_copy16(sealing->front, header);
	hopper_write_ends(sealing->front + HOPPER_HEADER_LEN, &packet->flow);
	if (hopper_is_encrypted(&packet->flow)) {
		clear = sealing->bulk_at = hopper_clear_len(packet);
		if (clear == HOPPER_FRAGMENT_LEN)
			HOPPER_UNALIGNED(u64, sealing->front + at) = HOPPER_UNALIGNED(u64, payload);
		else if (clear)
			HOPPER_UNALIGNED(u16, sealing->front + at) = HOPPER_UNALIGNED(u16, payload);
	}
	sealing->front_len = at + (sealing->bulk_at ? 16 : 0);
	sealing->bulk_len = len - sealing->bulk_at;
	hopper_put_le(64, sealing->lengths, (u64)at + clear);
	hopper_put_le(64, sealing->lengths + 8, (u64)len - clear);
}

#endif
