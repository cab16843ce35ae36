/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* AES and SHA-256 in the chip. Drivers have few sessions, so none stays open. */
#include <zephyr/crypto/crypto.h>

#include "module.h"

#if DT_HAS_CHOSEN(hopper_aes)
#define AES_DEVICE DEVICE_DT_GET(DT_CHOSEN(hopper_aes))
#define HASH_DEVICE DEVICE_DT_GET(DT_CHOSEN(hopper_sha256))
#else
#define AES_DEVICE device_get_binding(CONFIG_CRYPTO_MBEDTLS_SHIM_DRV_NAME)
#define HASH_DEVICE AES_DEVICE
#endif

bool hopper_board_aes_cbc(const u8 *key, const u8 *bytes, size_t len, u8 *out)
{
	struct cipher_ctx session = { .keylen = HOPPER_KEY_LEN,
				      .key.bit_stream = key,
				      .flags = CAP_RAW_KEY | CAP_SEPARATE_IO_BUFS | CAP_SYNC_OPS };
	u32 in[4], block[4] = { 0 };
	struct cipher_pkt job = { .in_buf = (u8 *)in,
				  .in_len = sizeof(in),
				  .out_buf = (u8 *)block,
				  .out_buf_max = sizeof(block) };
	const struct device *dev = AES_DEVICE;
	int error = 0;

	if (hopper_crypto_faults & HOPPER_FAULTY_AES || !device_is_ready(dev) ||
	    cipher_begin_session(dev, &session, CRYPTO_CIPHER_ALGO_AES, CRYPTO_CIPHER_MODE_ECB,
				 CRYPTO_CIPHER_OP_ENCRYPT)) {
		return false;
	}
	for (size_t at = 0; at < len; at += sizeof(block)) {
		for (int i = 0; i < 4; i++) {
			in[i] = block[i] ^ HOPPER_UNALIGNED(u32, bytes + at + 4 * i);
		}
		error |= cipher_block_op(&session, &job);
	}
	hopper_copy16(out, (u8 *)block);
	cipher_free_session(dev, &session);
	return !error;
}

bool hopper_board_sha256(const u8 *bytes, size_t len, u8 *digest)
{
	struct hash_pkt job = { .in_buf = (u8 *)bytes, .in_len = len, .out_buf = digest };
	struct hash_ctx session = { .flags = CAP_SEPARATE_IO_BUFS | CAP_SYNC_OPS };
	const struct device *dev = HASH_DEVICE;
	int error;

	if (hopper_crypto_faults & HOPPER_FAULTY_SHA256 || !device_is_ready(dev) ||
	    hash_begin_session(dev, &session, CRYPTO_HASH_ALGO_SHA256)) {
		return false;
	}
	error = hash_compute(&session, &job);
	hash_free_session(dev, &session);
	return !error;
}
