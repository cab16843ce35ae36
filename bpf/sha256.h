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

/* Of the eight working words, d and h are only added once, so they wait in memory. */
struct sha256_words {
	u64 a, e;
	u32 b, b_xor_c, f, g;
};

struct sha256_memory {
	u32 old_a[4], old_e[4];
	u64 w[16];
};

/* `word` is the message's, with the round's constant. */
HOPPER_INLINE void sha256_round(struct sha256_words *s, volatile struct sha256_memory *memory, int i, u32 word)
{
	u32 a_xor_b;
	u64 sum;

	word += memory->old_e[i % 4];
	asm volatile("" : "+w"(word));
	sum = word + (s->g ^ ((u32)s->e & (s->f ^ s->g)));
	SHA256_ADD_ROTATIONS(sum, s->e, 6, 11, 25);
	s->g = s->f, s->f = s->e;
	s->e = sha256_double_sum(sum, memory->old_a[i % 4]);
	memory->old_e[i % 4] = s->e;

	SHA256_ADD_ROTATIONS(sum, s->a, 2, 13, 22);
	a_xor_b = (u32)s->a ^ s->b;
	word = s->b ^ (a_xor_b & s->b_xor_c);
	s->b = s->a, s->b_xor_c = a_xor_b;
	s->a = sha256_double_sum(sum, word);
	memory->old_a[i % 4] = s->a;
}

HOPPER_INLINE u32 sha256_next_word(volatile struct sha256_memory *memory, int i)
{
	u32 word = sha256_sigma(memory->w[(i + 1) % 16], 7, 18, 3);

	word += sha256_sigma(memory->w[(i + 14) % 16], 17, 19, 10);
	word += memory->w[i];
	word += memory->w[(i + 9) % 16];
	memory->w[i] = sha256_double(word);
	return word;
}

static const u32 sha256_constants[64] = SHA256_CONSTANTS;

/* The last 48 rounds are a loop, so that a packet's whole way fits the CPU's cache of decoded instructions. */
HOPPER_INLINE void sha256_block(struct hopper_chain *chain, const u8 *block)
{
	struct hopper_chain *volatile result = chain;
	const u32 *volatile constants = sha256_constants + 16;
	volatile struct sha256_memory memory;
	volatile u64 turns = 3;
	struct sha256_words s;

	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		memory.w[i] = sha256_double(hopper_get_be(32, block + 4 * i));
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		memory.old_a[i] = chain->words[3 - i];
		memory.old_e[i] = chain->words[7 - i];
	}
	s.a = sha256_double(memory.old_a[3]), s.b = memory.old_a[2], s.b_xor_c = s.b ^ memory.old_a[1];
	s.e = sha256_double(memory.old_e[3]), s.f = memory.old_e[2], s.g = memory.old_e[1];

	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		sha256_round(&s, &memory, i, memory.w[i] + sha256_constants[i]);
	HOPPER_KEEP_LOOP
	do {
		HOPPER_UNROLL
		for (int i = 0; i < 16; i++)
			sha256_round(&s, &memory, i, sha256_next_word(&memory, i) + constants[i]);
		constants += 16;
	} while (--turns);
	chain = result;
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		chain->words[3 - i] += memory.old_a[i];
		chain->words[7 - i] += memory.old_e[i];
	}
}

/* A call costs a fortieth of a block, and each block of a run costs the verifier a walk. */
struct sha256_run {
	u8 bytes[4 * HOPPER_BLOCK_LEN];
};

/* Takes the blocks of the run that lie in its first `len` bytes. */
HOPPER_OUTLINE int sha256_compress(struct hopper_chain *chain, const struct sha256_run *run, u32 len)
{
	HOPPER_NONNULL(chain && run);

	HOPPER_KEEP_LOOP
	for (u32 at = 0; at < sizeof(*run) && at < len; at += HOPPER_BLOCK_LEN) {
		const u8 *block = run->bytes + at;

		/* Or the compiler keeps each word's address on the stack. */
		asm volatile("" : "+r"(block), "+r"(chain));
		sha256_block(chain, block);
	}
	return 0;
}

#endif
