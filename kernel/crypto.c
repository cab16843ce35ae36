// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Both suites, for hosts and for XDP. Callable from process context and from softirqs. */
#include <crypto/aes.h>
#include <crypto/algapi.h>
#include <crypto/hash.h>
#include <crypto/internal/cipher.h>
#include <linux/module.h>

#ifdef CONFIG_X86_64
#include <asm/fpu/api.h>
#endif

#include "aesni.h"
#include "blake3.h"
#include "compat.h"
#include "crypto.h"
#include "speck.h"

HOPPER_IMPORT_CIPHERS();

static struct crypto_shash *sha256;
/* A transform cannot be allocated for each key in a softirq, so each CPU has one and changes its key. */
static DEFINE_PER_CPU(struct crypto_cipher *, ciphers);
static char drivers[2 * CRYPTO_MAX_ALG_NAME + 2];

static int sha256_digest(const u8 *header, const struct kvec *pieces, u32 count, u8 *out)
{
	SHASH_DESC_ON_STACK(state, sha256);
	int err;

	state->tfm = sha256;
	err = crypto_shash_init(state) ?: crypto_shash_update(state, header, HOPPER_HEADER_LEN);
	for (; !err && count > 1; count--, pieces++)
		err = crypto_shash_update(state, pieces->iov_base, pieces->iov_len);
	return err ?: crypto_shash_finup(state, pieces->iov_base, pieces->iov_len, out);
}

static noinline void blake3_digest(const u8 *header, const struct kvec *pieces, u32 count, u8 *out)
{
	struct hopper_blake3_stream stream;

	hopper_blake3_start(&stream);
	hopper_blake3_update(&stream, header, HOPPER_HEADER_LEN);
	for (; count; count--, pieces++)
		hopper_blake3_update(&stream, pieces->iov_base, pieces->iov_len);
	hopper_blake3_finish(&stream, out);
}

int hopper_digest(u8 suite, const u8 *header, const struct kvec *pieces, u32 count, struct hopper_input *digest)
{
	if (hopper_uses_aes(suite))
		return sha256_digest(header, pieces, count, digest->bytes);
	blake3_digest(header, pieces, count, digest->bytes);
	return 0;
}

static void aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	static const u8 blank[HOPPER_KEY_LEN];
	struct crypto_cipher *cipher;

	local_bh_disable();
	cipher = this_cpu_read(ciphers);
	for (; count; count--, keys += HOPPER_KEY_LEN, out += HOPPER_KEY_LEN) {
		crypto_cipher_setkey(cipher, keys, HOPPER_KEY_LEN);
		crypto_cipher_encrypt_one(cipher, out, input->bytes);
		if (input->len > AES_BLOCK_SIZE) {
			crypto_xor(out, input->bytes + AES_BLOCK_SIZE, AES_BLOCK_SIZE);
			crypto_cipher_encrypt_one(cipher, out, out);
		}
	}
	/* Otherwise the last key would outlive its epoch here. */
	crypto_cipher_setkey(cipher, blank, sizeof(blank));
	local_bh_enable();
}

#ifdef CONFIG_X86_64
static bool aesni = true;
module_param(aesni, bool, 0644);
MODULE_PARM_DESC(aesni, "Use the many-key AES-NI routine where the CPU allows, and not the crypto API (default: yes)");

/* False if it cannot run, as in a softirq that has interrupted other use of the FPU. */
static bool aesni_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (!READ_ONCE(aesni) || !boot_cpu_has(X86_FEATURE_AES) || !boot_cpu_has(X86_FEATURE_SSSE3) ||
	    !irq_fpu_usable())
		return false;
	kernel_fpu_begin();
	hopper_aesni_cbc(keys, count, input->bytes, input->len, out);
	kernel_fpu_end();
	return true;
}
#else
#define aesni_cbc(keys, count, input, out) false
#endif

void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (!hopper_uses_aes(suite))
		hopper_speck_cbc(keys, count, input, out);
	else if (!aesni_cbc(keys, count, input, out))
		aes_cbc(keys, count, input, out);
}

const char *hopper_crypto_drivers(void)
{
	return drivers;
}

void hopper_crypto_exit(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		crypto_free_cipher(per_cpu(ciphers, cpu));
	crypto_free_shash(sha256);
}

int __init hopper_crypto_init(void)
{
	struct crypto_cipher *cipher = NULL;
	int cpu;

	if (!HOPPER_HAS(AES_SHA256))
		return 0;
	sha256 = crypto_alloc_shash("sha256", 0, 0);
	if (IS_ERR(sha256))
		return PTR_ERR(sha256);
	for_each_possible_cpu(cpu) {
		cipher = crypto_alloc_cipher("aes", 0, 0);
		if (IS_ERR(cipher)) {
			hopper_crypto_exit();
			return PTR_ERR(cipher);
		}
		per_cpu(ciphers, cpu) = cipher;
	}
	snprintf(drivers, sizeof(drivers), "%s, %s", crypto_shash_driver_name(sha256),
		 crypto_tfm_alg_driver_name(crypto_cipher_tfm(cipher)));
	return 0;
}
