/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Crypto hardware that always reports success, and computes wrongly what the setting probe/fault
 * names. */
#include <psa/crypto.h>
#include <zephyr/crypto/crypto.h>
#include <zephyr/settings/settings.h>

#include "aes128.h"

static bool is_faulty(const char *name)
{
	char fault[8] = "";

	settings_subsys_init();
	settings_load_one("probe/fault", fault, sizeof(fault) - 1);
	return !strcmp(fault, name);
}

static int encrypt(struct cipher_ctx *session, struct cipher_pkt *job)
{
	hopper_aes128_cbc(session->key.bit_stream, job->in_buf, job->in_len, job->out_buf);
	job->out_buf[15] ^= is_faulty("aes");
	return 0;
}

static int hash(struct hash_ctx *session, struct hash_pkt *job, bool finish)
{
	size_t len;

	psa_hash_compute(PSA_ALG_SHA_256, job->in_buf, job->in_len, job->out_buf, 32, &len);
	job->out_buf[31] ^= is_faulty("sha256");
	return 0;
}

static int begin_cipher(const struct device *dev, struct cipher_ctx *session,
			enum cipher_algo algorithm, enum cipher_mode mode, enum cipher_op operation)
{
	session->ops.block_crypt_hndlr = encrypt;
	return 0;
}

static int begin_hash(const struct device *dev, struct hash_ctx *session, enum hash_algo algorithm)
{
	session->hash_hndlr = hash;
	return 0;
}

static int free_cipher(const struct device *dev, struct cipher_ctx *session)
{
	return 0;
}

static int free_hash(const struct device *dev, struct hash_ctx *session)
{
	return 0;
}

static DEVICE_API(crypto, api) = {
	.cipher_begin_session = begin_cipher,
	.cipher_free_session = free_cipher,
	.hash_begin_session = begin_hash,
	.hash_free_session = free_hash,
};

DEVICE_DT_DEFINE(DT_NODELABEL(engine), NULL, NULL, NULL, NULL, POST_KERNEL, 0, &api);
