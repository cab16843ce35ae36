/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* SHA-256's compression function, for kernels that lend BPF no hash. */
#ifndef HOPPER_SHA256_H
#define HOPPER_SHA256_H

#include "blake3.h"

#define SHA256_CONSTANTS                                                                                  \
	{ 0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5, \
	  0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174, \
	  0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da, \
	  0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, \
	  0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, \
	  0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, \
	  0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3, \
	  0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2 }

HOPPER_OUTLINE int sha256_compress(struct hopper_chain *chain, const struct hopper_block *block)
{
	HOPPER_NONNULL(chain && block);
	const u32 constants[64] = SHA256_CONSTANTS;
	volatile u32 w[16];
	u32 v[8];

	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		v[i] = chain->words[i];
	HOPPER_UNROLL
	for (int i = 0; i < 64; i++) {
		u32 a = v[(64 - i) % 8], b = v[(65 - i) % 8], c = v[(66 - i) % 8];
		u32 e = v[(68 - i) % 8], f = v[(69 - i) % 8], g = v[(70 - i) % 8];
		u32 word, sum;

		if (i < 16) {
			word = hopper_get_be(32, block->bytes + 4 * i);
		} else {
			u32 x = w[(i + 1) % 16], y = w[(i + 14) % 16];

			word = w[i % 16] + w[(i + 9) % 16] + (hopper_ror32(x, 7) ^ hopper_ror32(x, 18) ^ x >> 3) +
			       (hopper_ror32(y, 17) ^ hopper_ror32(y, 19) ^ y >> 10);
		}
		w[i % 16] = word;
		sum = v[(71 - i) % 8] + (hopper_ror32(e, 6) ^ hopper_ror32(e, 11) ^ hopper_ror32(e, 25)) +
		      (g ^ (e & (f ^ g))) + constants[i] + word;
		v[(67 - i) % 8] += sum;
		v[(71 - i) % 8] = sum + (hopper_ror32(a, 2) ^ hopper_ror32(a, 13) ^ hopper_ror32(a, 22)) +
				  (b ^ ((a ^ b) & (b ^ c)));
	}
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		((volatile u32 *)chain->words)[i] += v[i];
	return 0;
}

#endif
