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

static const u32 sha256_constants[64] = SHA256_CONSTANTS;

/* Of the eight working words, c, d, g and h wait in memory. */
struct sha256_memory {
	u32 old_a[4], old_e[4];
	u64 w[16];
};

/* clang-format off */

/*
 * The compiler's own rendering of SHA-256 spills most of its state, so the rounds are in assembly. Words are kept
 * doubled: the high half repeats the low, so that a shift is a rotation. Three rotations of one word then take three
 * shifts of one running value. An operation on 32 bits forgets the carries that have run into the high half.
 *
 * r1 to r6 hold a, b, e, f, b ^ c and a ^ b, and r7 the round's sum. r8 and r9 are scratch.
 */
#define SHA256_ADD_ROTATIONS(r, first, second, third)							\
	"r9 = r" #r "; r9 >>= " #third " - " #second "; r9 ^= r" #r ";"					\
	"r9 >>= " #second " - " #first "; r9 ^= r" #r "; r9 >>= " #first "; w7 += w9;"

#define SHA256_SIGMA(r, word, first, second, shift)							\
	"r" #r " = *(u64 *)%[" #word "]; r9 = r" #r "; r9 >>= " #second " - " #first "; r9 ^= r" #r ";"	\
	"r9 >>= " #first "; w" #r " >>= " #shift "; w" #r " ^= w9;"

/* These two start the sum with the round's word of the message, and its constant. */
#define SHA256_FIRST_WORD	LOAD(7, w0) "w7 += %[constant];"
#define SHA256_NEXT_WORD										\
	SHA256_SIGMA(7, w1, 7, 18, 3) LOAD(9, w0) "w7 += w9;" LOAD(9, w9) "w7 += w9;"			\
	SHA256_SIGMA(8, w14, 17, 19, 10) "w7 += w8;" "r8 = r7; r8 *= %[doubler]; *(u64 *)%[w0] = r8;"	\
	"r9 = *(u64 *)%[constants]; w9 = *(u32 *)(r9 + %[at]); w7 += w9;"

/* The new a takes b's register and the new e takes f's, so two rounds make a turn. */
#define SHA256_ROUND(i, start, A, B, E, F, B_XOR_C, A_XOR_B)						\
	asm volatile(start LOAD(9, h) "w7 += w9;"							\
		     LOAD(9, g) "w" #F " ^= w9; w" #F " &= w" #E "; w" #F " ^= w9; w7 += w" #F ";"	\
		     SHA256_ADD_ROTATIONS(E, 6, 11, 25)							\
		     LOAD(F, d) "w" #F " += w7; r" #F " *= %[doubler];" STORE(F, h)			\
		     "w" #A_XOR_B " = w" #A "; w" #A_XOR_B " ^= w" #B ";"				\
		     "w" #B_XOR_C " &= w" #A_XOR_B "; w" #B " ^= w" #B_XOR_C "; w7 += w" #B ";"		\
		     SHA256_ADD_ROTATIONS(A, 2, 13, 22)							\
		     "r" #B " = r7; r" #B " *= %[doubler];" STORE(B, d)					\
		     : "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6),			\
		       [d] "+m"(memory.old_a[(i) % 4]), [h] "+m"(memory.old_e[(i) % 4]),		\
		       [w0] "+m"(memory.w[i])								\
		     : [g] "m"(memory.old_e[((i) + 1) % 4]), [w1] "m"(memory.w[((i) + 1) % 16]),	\
		       [w9] "m"(memory.w[((i) + 9) % 16]), [w14] "m"(memory.w[((i) + 14) % 16]),	\
		       [constants] "m"(constants), [at] "i"(4 * (i)),					\
		       [constant] "i"((int)sha256_constants[i]), [doubler] "r"(DOUBLER)			\
		     : "r7", "r8", "r9")

#define SHA256_SIXTEEN_ROUNDS(start)									\
	HOPPER_UNROLL											\
	for (int i = 0; i < 16; i += 2) {								\
		SHA256_ROUND(i, start, 1, 2, 3, 4, 5, 6);						\
		SHA256_ROUND(i + 1, start, 2, 1, 4, 3, 6, 5);						\
	}

/* clang-format on */

HOPPER_INLINE u64 sha256_double(u32 word)
{
	u64 doubled = word;

	asm("%0 *= %1" : "+r"(doubled) : "r"(DOUBLER));
	return doubled;
}

/* The last 48 rounds are a loop, so that a packet's whole way fits the CPU's cache of decoded instructions. */
HOPPER_INLINE void sha256_block(struct hopper_chain *chain, const u8 *block)
{
	const u32 *constants = sha256_constants + 16;
	volatile struct sha256_memory memory;
	volatile u64 turns = 3;

	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		memory.w[i] = sha256_double(hopper_get_be(32, block + 4 * i));
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		memory.old_a[i] = chain->words[3 - i];
		memory.old_e[i] = chain->words[7 - i];
	}
	register u64 r1 asm("r1") = sha256_double(memory.old_a[3]), r2 asm("r2") = memory.old_a[2];
	register u64 r3 asm("r3") = sha256_double(memory.old_e[3]), r4 asm("r4") = memory.old_e[2];
	register u64 r5 asm("r5") = r2 ^ memory.old_a[1], r6 asm("r6") = 0;

	SHA256_SIXTEEN_ROUNDS(SHA256_FIRST_WORD)
	HOPPER_KEEP_LOOP
	do {
		SHA256_SIXTEEN_ROUNDS(SHA256_NEXT_WORD)
		constants += 16;
	} while (--turns);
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
	for (u32 at = 0; at < sizeof(*run) && at < len; at += HOPPER_BLOCK_LEN)
		sha256_block(chain, run->bytes + at);
	return 0;
}

#endif
