// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What common/message.h asks of the platform for aes-sha256, from nettle. */
#include <nettle/aes.h>
#include <nettle/memxor.h>
#include <nettle/sha2.h>

#include "message.h"

bool hopper_aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	struct aes128_ctx cipher;

	for (; count; count--, keys += HOPPER_KEY_LEN, out += HOPPER_KEY_LEN) {
		aes128_set_encrypt_key(&cipher, keys);
		memset(out, 0, AES_BLOCK_SIZE);
		for (u32 at = 0; at < input->len; at += AES_BLOCK_SIZE) {
			/* On 32-bit ARM, memxor does not return its first argument. */
			memxor(out, input->bytes + at, AES_BLOCK_SIZE);
			aes128_encrypt(&cipher, AES_BLOCK_SIZE, out, out);
		}
	}
	hopper_wipe(&cipher, sizeof(cipher));
	return true;
}

bool hopper_sha256(const struct hopper_part *parts, u32 count, u8 *digest)
{
	struct sha256_ctx hash;

	sha256_init(&hash);
	for (; count; count--, parts++)
		sha256_update(&hash, parts->len, parts->bytes);
	sha256_digest(&hash, HOPPER_DIGEST_LEN, digest);
	return true;
}
