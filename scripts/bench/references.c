// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a forwarder on OpenSSL spends on a packet, without I/O. Contexts are made once, and nothing is allocated. */
#include <openssl/evp.h>

#include "bench.h"

static EVP_CIPHER_CTX *new_cipher(const u8 *key)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();

	EVP_EncryptInit_ex(cipher, EVP_aes_128_ecb(), NULL, key, NULL);
	return cipher;
}

static EVP_CIPHER_CTX *with_key(EVP_CIPHER_CTX *cipher, const u8 *key)
{
	EVP_EncryptInit_ex(cipher, NULL, NULL, key, NULL);
	return cipher;
}

static void cbc(EVP_CIPHER_CTX *cipher, const struct hopper_input *input, u8 *out)
{
	int len;

	EVP_EncryptUpdate(cipher, out, &len, input->bytes, 16);
	if (input->len <= 16)
		return;
	for (int i = 0; i < 16; i++)
		out[i] ^= input->bytes[16 + i];
	EVP_EncryptUpdate(cipher, out, &len, out, 16);
}

/* "floor" keeps each flow key expanded. "paper" keeps only the root keys so, and derives the others for every packet.
 */
double time_reference(const struct workload *work, bool derives, u32 repeat)
{
	EVP_CIPHER_CTX *kept[HOPPER_MAX_MACS], *cipher = new_cipher(work->roots);
	struct hopper_input receiver, flow, digest;
	struct hopper_packet packet;
	struct hopper_head head;
	struct hopper_keys macs;
	bool right = true;
	double time;

	parse_workload(work, &head, &packet);
	hopper_derive_receiver(HOPPER_AES_SHA256, work->roots, work->held, &packet.flow, &receiver, macs.bytes);
	hopper_derive_flow(HOPPER_AES_SHA256, macs.bytes, work->held, &packet.flow, &flow, macs.bytes);
	for (u32 i = 0; i < work->held; i++)
		kept[i] = new_cipher((derives ? work->roots : macs.bytes) + i * HOPPER_KEY_LEN);

	time = now();
	for (u32 round = 0; round < repeat; round++) {
		digest_frame(HOPPER_AES_SHA256, work->frame, &packet, &digest);
		for (u32 i = 0; i < work->held; i++) {
			u8 *mac = macs.bytes + i * HOPPER_KEY_LEN;

			if (derives) {
				cbc(kept[i], &receiver, mac);
				cbc(with_key(cipher, mac), &flow, mac);
			}
			cbc(derives ? with_key(cipher, mac) : kept[i], &digest, mac);
		}
		right &= hopper_tag_matches(hopper_tag_of(&head, &packet), &work->params, NULL, work->held, macs.bytes);
	}
	time = now() - time;

	for (u32 i = 0; i < work->held; i++)
		EVP_CIPHER_CTX_free(kept[i]);
	EVP_CIPHER_CTX_free(cipher);
	return right ? time / repeat : -1;
}
