/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The rounds of BLAKE3, ChaCha20, SipHash, Speck and Poly1305 in BPF assembly, in place of the C in common/. With ten
 * registers and no rotation, the compiler spills far more than it must. Most steps run on two independent sets of
 * words, so that the CPU has work while one of them waits.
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
#define GET(r, word)	LOAD(r, v##word)
#define PUT(r, word)	STORE(r, v##word)
#define ADD_WORD(r, m)	"w9 = *(u32 *)(%[block] + 4 * " #m "); w" #r " += w9;"
#define NOTHING(r, word)

/*
 * Two quarter rounds, as BLAKE3 and ChaCha20 share them. r1, r2, r3 and rP hold a, b, c and d, and r5, r6, r7 and rQ
 * hold e, f, g and h. Every other pair hands its c, d, e and h on to the next, in registers.
 */
#define MIX_TWO(TAKE, GIVE, P, Q, a, b, c, d, e, f, g, h, ADD, x, y, z, w, by1, by2, by3, by4)		\
	GET(1, a) TAKE(5, e)			ADD(1, x) ADD(5, z)					\
	GET(2, b) GET(6, f)			"w1 += w2; w5 += w6;"					\
	TAKE(P, d) TAKE(Q, h)			"w" #P " ^= w1; w" #Q " ^= w5;"	ROR(P, by1) ROR(Q, by1)	\
	TAKE(3, c) GET(7, g)			ADD(1, y) ADD(5, w)					\
	"w3 += w" #P "; w7 += w" #Q ";"		"w2 ^= w3; w6 ^= w7;"		ROR(2, by2) ROR(6, by2)	\
	"w1 += w2; w5 += w6;"			"w" #P " ^= w1; w" #Q " ^= w5;"				\
	PUT(1, a) GIVE(5, e)							ROR(P, by3) ROR(Q, by3)	\
	"w3 += w" #P "; w7 += w" #Q ";"		GIVE(P, d) GIVE(Q, h)					\
	"w2 ^= w3; w6 ^= w7;"			GIVE(3, c) PUT(7, g)		ROR(2, by4) ROR(6, by4)	\
	PUT(2, b) PUT(6, f)

/* The columns, and then the diagonals. It takes words 8, 12, 1 and 13 in r3, r4, r5 and r8, and leaves them there. */
#define DOUBLE_ROUND(ADD, m0, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, m12, m13, m14, m15, ...)	\
	MIX_TWO(NOTHING, PUT, 4, 8, 0, 4, 8, 12, 1, 5, 9, 13, ADD, m0, m1, m2, m3, __VA_ARGS__)		\
	MIX_TWO(GET, NOTHING, 4, 8, 2, 6, 10, 14, 3, 7, 11, 15, ADD, m4, m5, m6, m7, __VA_ARGS__)	\
	MIX_TWO(NOTHING, PUT, 8, 4, 0, 5, 10, 15, 3, 4, 9, 14, ADD, m8, m9, m14, m15, __VA_ARGS__)	\
	MIX_TWO(GET, NOTHING, 8, 4, 2, 7, 8, 13, 1, 6, 11, 12, ADD, m12, m13, m10, m11, __VA_ARGS__)

#define STATE_WORD(i)	[v##i] "+m"(v[i])
#define RUN_ROUNDS(rounds, ...)										\
	asm volatile(GET(3, 8) GET(4, 12) GET(5, 1) GET(8, 13) rounds PUT(3, 8) PUT(4, 12) PUT(5, 1) PUT(8, 13) \
		     : STATE_WORD(0), STATE_WORD(1), STATE_WORD(2), STATE_WORD(3), STATE_WORD(4), STATE_WORD(5), \
		       STATE_WORD(6), STATE_WORD(7), STATE_WORD(8), STATE_WORD(9), STATE_WORD(10),	\
		       STATE_WORD(11), STATE_WORD(12), STATE_WORD(13), STATE_WORD(14), STATE_WORD(15)	\
		     : __VA_ARGS__									\
		     : "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "memory")

#define BLAKE3_ROUND(...)		DOUBLE_ROUND(ADD_WORD, __VA_ARGS__, 16, 12, 8, 7)
#define HOPPER_BLAKE3_ALL_ROUNDS()	RUN_ROUNDS(HOPPER_BLAKE3_ROUNDS(BLAKE3_ROUND), [block] "r"(block));

#define CHACHA20_ROUNDS			DOUBLE_ROUND(NOTHING, , , , , , , , , , , , , , , , , 16, 20, 24, 25)
#define HOPPER_CHACHA20_ALL_ROUNDS()									\
	HOPPER_KEEP_LOOP										\
	for (int round = 0; round < 20; round += 4)							\
		RUN_ROUNDS(CHACHA20_ROUNDS CHACHA20_ROUNDS)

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

/* r1 to r5 hold the limbs h0 to h4, r7 a carry and r8 a row's sum. A carry is added last, so that little waits for it. */
#define POLY_WORD(field, i)	"*(u32 *)(%[state] + %[" #field "] + 4 * " #i ")"
#define POLY_ADD(h, i)											\
	"w" #h " = " POLY_WORD(sum, i) "; w9 = *(u32 *)(%[block] + 4 * " #i "); r" #h " += r9;"		\
	"r7 += r" #h "; w" #h " = w7; r7 >>= 32;"
#define POLY_FIRST(i)		"w8 = " POLY_WORD(r, i) "; r8 *= r1;"
#define POLY_TIMES(h, field, i)	"w9 = " POLY_WORD(field, i) "; r9 *= r" #h "; r8 += r9;"
#define POLY_CARRY(i)		"r7 += r8;" POLY_WORD(sum, i) " = w7; r7 >>= 32;"

/* hopper_poly1305_block() */
#define POLY1305_BLOCK(of, bytes)									\
	asm volatile("w5 = " POLY_WORD(sum, 4) "; w7 = w5; w7 >>= 2; r7 *= 5; w5 &= 3; w5 += 1;"		\
		     POLY_ADD(1, 0) POLY_ADD(2, 1) POLY_ADD(3, 2) POLY_ADD(4, 3) "w5 += w7; r7 = 0;"	\
		     POLY_FIRST(0) POLY_TIMES(2, wrapped, 3) POLY_TIMES(3, wrapped, 2)			\
		     POLY_TIMES(4, wrapped, 1) POLY_CARRY(0)						\
		     POLY_FIRST(1) POLY_TIMES(2, r, 0) POLY_TIMES(3, wrapped, 3)			\
		     POLY_TIMES(4, wrapped, 2) POLY_TIMES(5, wrapped, 1) POLY_CARRY(1)			\
		     POLY_FIRST(2) POLY_TIMES(2, r, 1) POLY_TIMES(3, r, 0)				\
		     POLY_TIMES(4, wrapped, 3) POLY_TIMES(5, wrapped, 2) POLY_CARRY(2)			\
		     POLY_FIRST(3) POLY_TIMES(2, r, 2) POLY_TIMES(3, r, 1)				\
		     POLY_TIMES(4, r, 0) POLY_TIMES(5, wrapped, 3) POLY_CARRY(3)			\
		     "w9 = " POLY_WORD(r, 0) "; w9 *= w5; w7 += w9;" POLY_WORD(sum, 4) " = w7"		\
		     :											\
		     : [state] "r"(of), [block] "r"(bytes), [r] "i"(offsetof(typeof(*(of)), r)),	\
		       [wrapped] "i"(offsetof(typeof(*(of)), wrapped)), [sum] "i"(offsetof(typeof(*(of)), sum)) \
		     : "r1", "r2", "r3", "r4", "r5", "r7", "r8", "r9", "memory")

/* clang-format on */

#endif
