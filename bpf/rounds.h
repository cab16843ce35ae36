/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The rounds of BLAKE3, ChaCha20 and Speck in BPF assembly, in place of the C in common/. With ten registers and no
 * rotation, the compiler spills far more than it must. Each step runs on two independent sets of words, so that the CPU
 * has work while one of them waits.
 */
#ifndef HOPPER_ROUNDS_H
#define HOPPER_ROUNDS_H

/* A word times this is the word twice over, so that any shift of it is a rotation. */
#define DOUBLER 0x100000001ull

/* clang-format off */

/* These name registers by number, and use r9 for scratch. */
#define ROR(r, bits)	"w9 = w" #r "; w9 <<= 32 - " #bits "; w" #r " >>= " #bits "; w" #r " |= w9;"
#define LOAD(r, word)	"w" #r " = *(u32 *)%[" #word "];"
#define STORE(r, word)	"*(u32 *)%[" #word "] = w" #r ";"
#define ADD_WORD(r, at)	"w9 = *(u32 *)(%[block] + %[" #at "]); w" #r " += w9;"

/* r1 to r4 hold a to d, and r5 to r8 hold e to h. */
#define HOPPER_BLAKE3_MIX_TWO(A, B, C, D, X, Y, E, F, G, H, Z, W)					\
	asm volatile(LOAD(1, a) LOAD(5, e)		ADD_WORD(1, x) ADD_WORD(5, z)			\
		     LOAD(2, b) LOAD(6, f)		"w1 += w2; w5 += w6;"				\
		     LOAD(4, d) LOAD(8, h)		"w4 ^= w1; w8 ^= w5;"	ROR(4, 16) ROR(8, 16)	\
		     LOAD(3, c) LOAD(7, g)		ADD_WORD(1, y) ADD_WORD(5, w)			\
		     "w3 += w4; w7 += w8;"		"w2 ^= w3; w6 ^= w7;"	ROR(2, 12) ROR(6, 12)	\
		     "w1 += w2; w5 += w6;"		"w4 ^= w1; w8 ^= w5;"				\
		     STORE(1, a) STORE(5, e)					ROR(4, 8) ROR(8, 8)	\
		     "w3 += w4; w7 += w8;"		STORE(4, d) STORE(8, h)				\
		     "w2 ^= w3; w6 ^= w7;"		STORE(3, c) STORE(7, g)	ROR(2, 7) ROR(6, 7)	\
		     STORE(2, b) STORE(6, f)								\
		     : [a] "+m"(v[A]), [b] "+m"(v[B]), [c] "+m"(v[C]), [d] "+m"(v[D]),			\
		       [e] "+m"(v[E]), [f] "+m"(v[F]), [g] "+m"(v[G]), [h] "+m"(v[H])			\
		     : [block] "r"(block), [x] "i"(4 * X), [y] "i"(4 * Y), [z] "i"(4 * Z), [w] "i"(4 * W) \
		     : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "memory")

#define HOPPER_CHACHA20_MIX_TWO(A, B, C, D, E, F, G, H)							\
	asm volatile(LOAD(1, a) LOAD(5, e)		LOAD(2, b) LOAD(6, f)	"w1 += w2; w5 += w6;"	\
		     LOAD(4, d) LOAD(8, h)		"w4 ^= w1; w8 ^= w5;"	ROR(4, 16) ROR(8, 16)	\
		     LOAD(3, c) LOAD(7, g)								\
		     "w3 += w4; w7 += w8;"		"w2 ^= w3; w6 ^= w7;"	ROR(2, 20) ROR(6, 20)	\
		     "w1 += w2; w5 += w6;"		"w4 ^= w1; w8 ^= w5;"				\
		     STORE(1, a) STORE(5, e)					ROR(4, 24) ROR(8, 24)	\
		     "w3 += w4; w7 += w8;"		STORE(4, d) STORE(8, h)				\
		     "w2 ^= w3; w6 ^= w7;"		STORE(3, c) STORE(7, g)	ROR(2, 25) ROR(6, 25)	\
		     STORE(2, b) STORE(6, f)								\
		     : [a] "+m"(v[A]), [b] "+m"(v[B]), [c] "+m"(v[C]), [d] "+m"(v[D]),			\
		       [e] "+m"(v[E]), [f] "+m"(v[F]), [g] "+m"(v[G]), [h] "+m"(v[H])			\
		     :											\
		     : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9")

/* r1 and r2 hold the first lane's x and y, and r3 and r4 the second's. Doubling x spares the CPU's two shifters. */
#define HOPPER_SPECK_ENCRYPT_TWO(speck, x, y)								\
	do {												\
		register u64 x0 asm("r1") = x[0], y0 asm("r2") = y[0];					\
		register u64 x1 asm("r3") = x[1], y1 asm("r4") = y[1];					\
													\
		HOPPER_UNROLL										\
		for (int i = 0; i < HOPPER_SPECK_ROUNDS; i++)						\
			asm volatile("r1 *= %[doubler]; r3 *= %[doubler]; r1 >>= 8; r3 >>= 8;"		\
				     "w1 += w2; w3 += w4;" ROR(2, 29) ROR(4, 29)			\
				     LOAD(9, key0) "w1 ^= w9;" LOAD(9, key1) "w3 ^= w9;"		\
				     "w2 ^= w1; w4 ^= w3;"						\
				     : "+r"(x0), "+r"(y0), "+r"(x1), "+r"(y1)				\
				     : [key0] "m"((speck)->round_keys[i][0]),				\
				       [key1] "m"((speck)->round_keys[i][1]),				\
				       [doubler] "r"(DOUBLER)					\
				     : "r9");								\
		x[0] = x0, y[0] = y0, x[1] = x1, y[1] = y1;						\
	} while (0)

/* clang-format on */

#endif
