// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What common/message.h asks of the platform, from the kernel. Callable from process context and from softirqs. */
#include <crypto/aes.h>
#include <crypto/algapi.h>
#include <crypto/hash.h>
#include <crypto/internal/cipher.h>
#include <crypto/poly1305.h>
#include <linux/local_lock.h>
#include <linux/module.h>

#ifdef CONFIG_X86_64
#include <asm/fpu/api.h>
#endif

#include "aesni.h"
#include "compat.h"
#include "crypto.h"

HOPPER_IMPORT_CIPHERS();

static struct crypto_shash *sha256;
/* A transform cannot be allocated for each key in a softirq, so each CPU has one and changes its key. */
static DEFINE_PER_CPU(struct crypto_cipher *, ciphers);
/* On a real-time kernel, a task with bottom halves disabled can still be preempted by another. */
static DEFINE_PER_CPU(local_lock_t, cipher_lock) = INIT_LOCAL_LOCK(cipher_lock);
static char drivers[2 * CRYPTO_MAX_ALG_NAME + 2];

bool hopper_sha256(const struct hopper_part *parts, u32 count, u8 *digest)
{
	SHASH_DESC_ON_STACK(state, sha256);
	int err;

	state->tfm = sha256;
	for (err = crypto_shash_init(state); !err && count > 1; count--, parts++)
		err = crypto_shash_update(state, parts->bytes, parts->len);
	return !err && !crypto_shash_finup(state, parts->bytes, parts->len, digest);
}

#ifdef CONFIG_HOPPER_SIPHASH_CHACHA20
void hopper_chacha20(const u8 *key, const u8 *nonce, u32 counter, u8 *bytes, size_t len)
{
	u32 words[CHACHA_KEY_SIZE / sizeof(u32)] HOPPER_UNINITIALIZED;
	hopper_chacha_state state HOPPER_UNINITIALIZED;
	u8 iv[CHACHA_IV_SIZE];

	HOPPER_UNROLL
	for (int i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = hopper_get_le(32, key + 4 * i);
	hopper_put_le(32, iv, counter);
	memcpy(iv + 4, nonce, sizeof(iv) - 4);
	chacha_init(state, words, iv);
	chacha20_crypt(state, bytes, bytes, len);
	hopper_wipe(words, sizeof(words));
	hopper_wipe(state, sizeof(state));
}

void hopper_poly1305(const u8 *key, const struct hopper_part *parts, u32 count, u8 *out)
{
	struct poly1305_desc_ctx state HOPPER_UNINITIALIZED;

	poly1305_init(&state, key);
	for (; count; count--, parts++)
		if (parts->len)
			poly1305_update(&state, parts->bytes, parts->len);
	poly1305_final(&state, out);
}
#endif

static void aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	static const u8 blank[HOPPER_KEY_LEN];
	struct crypto_cipher *cipher;

	local_bh_disable();
	local_lock(&cipher_lock);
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
	local_unlock(&cipher_lock);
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

bool hopper_aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (!aesni_cbc(keys, count, input, out))
		aes_cbc(keys, count, input, out);
	return true;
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
