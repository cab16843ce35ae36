/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* SHA-256's compression function, for kernels that lend BPF no hash. */
#ifndef HOPPER_SHA256_H
#define HOPPER_SHA256_H

#include "rounds.h"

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

/*
 * The compiler's own rendering of SHA-256 spills most of its state, so the order below is pinned with assembly. Words
 * are kept doubled: the high half repeats the low, so that a shift is a rotation. Three rotations of one word then
 * take three shifts of one running value.
 */
#define SHA256_ADD_ROTATIONS(sum, word, first, second, third)                                         \
	do {                                                                                          \
		u64 running;                                                                          \
		asm volatile("%1 = %2; %1 >>= %3; %1 ^= %2; %1 >>= %4; %1 ^= %2; %1 >>= %5; %0 += %1" \
			     : "+r"(sum), "=&r"(running)                                              \
			     : "r"(word), "i"(third - second), "i"(second - first), "i"(first));      \
	} while (0)

HOPPER_INLINE u64 sha256_double(u32 word)
{
	u64 doubled = word;

	asm("%0 *= %1" : "+r"(doubled) : "r"(DOUBLER));
	return doubled;
}

/* Forgets the carries that have run into the high half. */
HOPPER_INLINE u64 sha256_double_sum(u64 sum, u32 addend)
{
	return sha256_double((u32)sum + addend);
}

HOPPER_INLINE u32 sha256_sigma(u64 word, int first, int second, int shift)
{
	u64 running = word >> (second - first) ^ word;

	asm volatile("" : "+r"(running), "+r"(word));
	return (u32)(running >> first) ^ (u32)word >> shift;
}

HOPPER_OUTLINE int sha256_compress(struct hopper_chain *chain, const struct hopper_block *block)
{
	HOPPER_NONNULL(chain && block);
	struct hopper_chain *volatile result = chain;
	const u32 constants[64] = SHA256_CONSTANTS;
	/* Of the eight working words, d and h are only added once, so they wait in memory. */
	volatile u32 old_a[4], old_e[4];
	volatile u64 w[16];
	u64 a, e;
	u32 b, b_xor_c, f, g;

	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		w[i] = sha256_double(hopper_get_be(32, block->bytes + 4 * i));
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		old_a[i] = chain->words[3 - i];
		old_e[i] = chain->words[7 - i];
	}
	a = sha256_double(old_a[3]), b = old_a[2], b_xor_c = b ^ old_a[1];
	e = sha256_double(old_e[3]), f = old_e[2], g = old_e[1];

	HOPPER_UNROLL
	for (int i = 0; i < 64; i++) {
		u32 word, a_xor_b;
		u64 sum;

		if (i < 16) {
			word = w[i];
		} else {
			word = sha256_sigma(w[(i + 1) % 16], 7, 18, 3);
			word += sha256_sigma(w[(i + 14) % 16], 17, 19, 10);
			word += w[i % 16];
			word += w[(i + 9) % 16];
			if (i < 62)
				w[i % 16] = sha256_double(word);
		}
		word += old_e[i % 4] + constants[i];
		asm volatile("" : "+w"(word));
		sum = word + (g ^ ((u32)e & (f ^ g)));
		SHA256_ADD_ROTATIONS(sum, e, 6, 11, 25);
		g = f, f = e;
		e = sha256_double_sum(sum, old_a[i % 4]);
		old_e[i % 4] = e;

		SHA256_ADD_ROTATIONS(sum, a, 2, 13, 22);
		a_xor_b = (u32)a ^ b;
		word = b ^ (a_xor_b & b_xor_c);
		b = a, b_xor_c = a_xor_b;
		a = sha256_double_sum(sum, word);
		old_a[i % 4] = a;
	}
	chain = result;
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		chain->words[3 - i] += old_a[i];
		chain->words[7 - i] += old_e[i];
	}
	return 0;
}

#endif
