/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The rounds of BLAKE3, ChaCha20, SipHash and Speck in BPF assembly, in place of the C in common/. With ten registers and no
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

/* Two quarter rounds, as BLAKE3 and ChaCha20 share them. r1 to r4 hold a to d, and r5 to r8 hold e to h. */
#define MIX_TWO(first_words, second_words, by1, by2, by3, by4)						\
	LOAD(1, a) LOAD(5, e)		first_words							\
	LOAD(2, b) LOAD(6, f)		"w1 += w2; w5 += w6;"						\
	LOAD(4, d) LOAD(8, h)		"w4 ^= w1; w8 ^= w5;"	ROR(4, by1) ROR(8, by1)			\
	LOAD(3, c) LOAD(7, g)		second_words							\
	"w3 += w4; w7 += w8;"		"w2 ^= w3; w6 ^= w7;"	ROR(2, by2) ROR(6, by2)			\
	"w1 += w2; w5 += w6;"		"w4 ^= w1; w8 ^= w5;"						\
	STORE(1, a) STORE(5, e)					ROR(4, by3) ROR(8, by3)			\
	"w3 += w4; w7 += w8;"		STORE(4, d) STORE(8, h)						\
	"w2 ^= w3; w6 ^= w7;"		STORE(3, c) STORE(7, g)	ROR(2, by4) ROR(6, by4)			\
	STORE(2, b) STORE(6, f)

#define STATE_WORDS(A, B, C, D, E, F, G, H)								\
	[a] "+m"(v[A]), [b] "+m"(v[B]), [c] "+m"(v[C]), [d] "+m"(v[D]),					\
	[e] "+m"(v[E]), [f] "+m"(v[F]), [g] "+m"(v[G]), [h] "+m"(v[H])

#define HOPPER_BLAKE3_MIX_TWO(A, B, C, D, X, Y, E, F, G, H, Z, W)					\
	asm volatile(MIX_TWO(ADD_WORD(1, x) ADD_WORD(5, z), ADD_WORD(1, y) ADD_WORD(5, w), 16, 12, 8, 7)	\
		     : STATE_WORDS(A, B, C, D, E, F, G, H)						\
		     : [block] "r"(block), [x] "i"(4 * X), [y] "i"(4 * Y), [z] "i"(4 * Z), [w] "i"(4 * W) \
		     : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "memory")

#define HOPPER_CHACHA20_MIX_TWO(A, B, C, D, E, F, G, H)							\
	asm volatile(MIX_TWO(, , 16, 20, 24, 25)							\
		     : STATE_WORDS(A, B, C, D, E, F, G, H)						\
		     :											\
		     : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9")

#define ROL64(v, bits)	"%[t] = %[" #v "]; %[t] >>= 64 - " #bits "; %[" #v "] <<= " #bits "; %[" #v "] |= %[t];"
#define SIP_MIX(sum, word, bits)	"%[" #sum "] += %[" #word "];" ROL64(word, bits) "%[" #word "] ^= %[" #sum "];"

#define SIPHASH_ROUND_TWO(a, b)										\
	({												\
		u64 scratch;										\
		asm volatile(SIP_MIX(a0, a1, 13) SIP_MIX(a2, a3, 16) ROL64(a0, 32)			\
			     SIP_MIX(b0, b1, 13) SIP_MIX(b2, b3, 16) ROL64(b0, 32)			\
			     SIP_MIX(a2, a1, 17) SIP_MIX(a0, a3, 21) ROL64(a2, 32)			\
			     SIP_MIX(b2, b1, 17) SIP_MIX(b0, b3, 21) ROL64(b2, 32)			\
			     : [a0] "+r"((a)->v0), [a1] "+r"((a)->v1), [a2] "+r"((a)->v2), [a3] "+r"((a)->v3), \
			       [b0] "+r"((b)->v0), [b1] "+r"((b)->v1), [b2] "+r"((b)->v2), [b3] "+r"((b)->v3), \
			       [t] "=&r"(scratch));							\
	})

#define SIPHASH_XOR_TWO(first, second, word)								\
	({												\
		u64 loaded = *(const volatile u64 *)(word);						\
		asm volatile("%0 ^= %2; %1 ^= %2" : "+r"(first), "+r"(second) : "r"(loaded));		\
	})

/* ROR in half the instructions and twice the time, for a word with a clear high half, which it leaves dirty. */
#define SPIN(r, bits)	"r" #r " *= %[doubler]; r" #r " >>= " #bits ";"

/* r1 and r2 hold the first lane's x and y, and r3 and r4 the second's. */
#define SPECK_ROUND(ROTATE, add_keys)									\
	ROTATE(1, 8) ROTATE(3, 8) "w1 += w2; w3 += w4;" ROR(2, 29) ROR(4, 29) add_keys "w2 ^= w1; w4 ^= w3;"
#define SPECK_LANES											\
	register u64 r1 asm("r1") = x0, r2 asm("r2") = y0, r3 asm("r3") = x1, r4 asm("r4") = y1

/* r5 and r6 hold the round's keys, and r7 and r8 the words that make the next. */
#define SPECK_FIRST_BLOCK(keys)										\
	do {												\
		SPECK_LANES;										\
		register u64 r5 asm("r5") = key0, r6 asm("r6") = key1;					\
													\
		HOPPER_UNROLL										\
		for (int i = 0; i < HOPPER_SPECK_ROUNDS; i++) {						\
			asm volatile(LOAD(7, now0) LOAD(8, now1) STORE(5, now0) STORE(6, now1)		\
				     SPECK_ROUND(SPIN, "w1 ^= w5; w3 ^= w6;")				\
				     SPIN(7, 8) SPIN(8, 8) "w7 += w5; w8 += w6; w7 ^= %[i]; w8 ^= %[i];"	\
				     ROR(5, 29) ROR(6, 29) "w5 ^= w7; w6 ^= w8;"			\
				     ".if %[i] + 3 < %[rounds];" STORE(7, later0) STORE(8, later1) ".endif" \
				     : "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6),	\
				       [now0] "+m"(keys[i][0]), [now1] "+m"(keys[i][1]),		\
				       [later0] "+m"(keys[(i + 3) % HOPPER_SPECK_ROUNDS][0]),		\
				       [later1] "+m"(keys[(i + 3) % HOPPER_SPECK_ROUNDS][1])		\
				     : [doubler] "r"(DOUBLER), [i] "i"(i), [rounds] "i"(HOPPER_SPECK_ROUNDS) \
				     : "r7", "r8", "r9");						\
		}											\
		x0 = r1, y0 = r2, x1 = r3, y1 = r4;							\
	} while (0)

#define SPECK_LATER_ROUND(ROTATE, keys)									\
	asm volatile(SPECK_ROUND(ROTATE, LOAD(9, key0) "w1 ^= w9;" LOAD(9, key1) "w3 ^= w9;")		\
		     : "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r4)						\
		     : [key0] "m"(keys[0]), [key1] "m"(keys[1]), [doubler] "r"(DOUBLER)			\
		     : "r9")

/* Taking turns between the two rotations shares the work among the CPU's two shifters and its multiplier. */
#define SPECK_LATER_BLOCK(keys)										\
	do {												\
		SPECK_LANES;										\
													\
		HOPPER_UNROLL										\
		for (int i = 0; i < HOPPER_SPECK_ROUNDS; i++) {						\
			if (i % 2)									\
				SPECK_LATER_ROUND(SPIN, keys[i]);					\
			else										\
				SPECK_LATER_ROUND(ROR, keys[i]);					\
		}											\
		x0 = r1, y0 = r2, x1 = r3, y1 = r4;							\
	} while (0)

/* clang-format on */

#endif
