/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Key derivation and the tag. Keys and MACs travel as arrays of 16-byte slots, so a platform can run them side by side.
 */
#ifndef HOPPER_TAG_H
#define HOPPER_TAG_H

#include "protocol.h"

/* One input to CBC, padded with zeros. */
struct hopper_input {
	u8 bytes[HOPPER_DIGEST_LEN];
	u8 len;
	bool derives; /* the result is a key, so a cipher with 8-byte blocks runs twice */
} __attribute__((aligned(8)));

struct hopper_keys {
	u8 bytes[HOPPER_MAX_MACS * HOPPER_KEY_LEN];
} __attribute__((aligned(8)));

/* Supplied by each platform: out[i] = CBC(keys[i], input) for `count` keys. `out` may be `keys`. */
#ifndef HOPPER_CBC_LINKAGE
#define HOPPER_CBC_LINKAGE
#endif
HOPPER_CBC_LINKAGE void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out);

HOPPER_INLINE void hopper_derivation_input(struct hopper_input *input, u8 family, u32 prefix, const u8 *address)
{
	memset(input, 0, sizeof(*input));
	hopper_put_be(32, input->bytes, (u32)family << 24 | prefix);
	hopper_copy16(input->bytes + 4, address);
	input->len = 4 + hopper_address_len(family);
	input->derives = true;
}

/* `work` is the caller's because BPF has little stack. */
HOPPER_INLINE void hopper_derive_receiver(u8 suite, const u8 *root_keys, u32 count, const struct hopper_flow *flow,
					  struct hopper_input *work, u8 *out)
{
	hopper_derivation_input(work, flow->family, 0, flow->receiver);
	hopper_cbc(suite, root_keys, count, work, out);
}

HOPPER_INLINE void hopper_derive_flow(u8 suite, const u8 *receiver_keys, u32 count, const struct hopper_flow *flow,
				      struct hopper_input *work, u8 *out)
{
	u32 prefix = (u32)flow->flags << 26 | (u32)flow->protocol << 16 | hopper_get_be(16, flow->port);

	hopper_derivation_input(work, flow->family, prefix, flow->sender);
	hopper_cbc(suite, receiver_keys, count, work, out);
}

/* The hash has put its result in digest->bytes. */
HOPPER_INLINE void hopper_compute_macs(u8 suite, const u8 *flow_keys, u32 count, struct hopper_input *digest, u8 *macs)
{
	digest->len = HOPPER_DIGEST_LEN;
	digest->derives = false;
	hopper_cbc(suite, flow_keys, count, digest, macs);
}

HOPPER_INLINE void hopper_write_tag(u8 *tag, const struct hopper_params *params, const u8 *macs)
{
	memset(tag + params->tag_len - 4, 0, 4);
	for (u32 i = 0; i < params->macs; i++)
		for (u32 j = 0; j < params->mac_len; j++)
			*tag++ = macs[i * HOPPER_KEY_LEN + j];
}

/*
 * Compares `count` MACs with the tag, in a time that does not depend on which differ. `indices` gives their places
 * in it, or is null for all in order. Reads, and ignores, up to 16 bytes past the tag.
 */
HOPPER_INLINE bool hopper_tag_matches(const u8 *tag, u8 mac_len, const u8 *indices, u32 count, const u8 *macs)
{
	u64 low = mac_len >= 8 ? ~0ull : (1ull << 8 * mac_len) - 1;
	u64 high = mac_len <= 8 ? 0 : ~0ull >> 8 * (16 - mac_len);
	u64 low_difference = 0, high_difference = 0;

	HOPPER_KEEP_LOOP
	for (u32 i = 0; i < HOPPER_MAX_MACS && i < count; i++, macs += HOPPER_KEY_LEN) {
		const u8 *claimed = tag + ((indices ? indices[i] : i) * mac_len & (HOPPER_MAX_TAG - 1));

		low_difference |= hopper_get_le(64, claimed) ^ hopper_get_le(64, macs);
		high_difference |= hopper_get_le(64, claimed + 8) ^ hopper_get_le(64, macs + 8);
	}
	return !((low_difference & low) | (high_difference & high));
}

#endif
