/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Poly1305 (RFC 8439) over whole blocks, which is all that a seal has, for BPF and for firmware. Neither can multiply
 * into 128 bits, so numbers are kept in limbs of 32.
 */
#ifndef HOPPER_POLY1305_H
#define HOPPER_POLY1305_H

#include "platform.h"

enum { HOPPER_POLY1305_BLOCK = 16 };

struct hopper_poly1305 {
	u32 r[4];
	u32 wrapped[4]; /* r times 5/4: what reaches 2^128 counts that much at the bottom, since 2^130 is 5 */
	u32 sum[5]; /* the top limb is reduced when the next block comes */
};

HOPPER_INLINE void hopper_poly1305_start(struct hopper_poly1305 *state, const u8 *key)
{
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		state->r[i] = hopper_get_le(32, key + 4 * i) & (i ? 0x0ffffffc : 0x0fffffff);
		state->wrapped[i] = state->r[i] + (state->r[i] >> 2);
		state->sum[i] = 0;
	}
	state->sum[4] = 0;
}

/* What the top limb has from 2^130 up, as it counts at the bottom. */
HOPPER_INLINE u64 hopper_poly1305_excess(u32 top)
{
	return (u64)(top >> 2) * 5;
}

/* hopper_poly1305_row() adds the products of the limbs h0 to h3 with four others. */
#if defined(__OPTIMIZE_SIZE__) && defined(__thumb2__)
/* A Cortex-M multiplies and adds in one instruction, unless the compiler regroups the sum. */
HOPPER_ALWAYS_INLINE u64 hopper_poly1305_add(u64 sum, u32 a, u32 b)
{
	asm("umlal %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
	return sum;
}

#define hopper_poly1305_row(carry, a, b, c, d)                                                                         \
	hopper_poly1305_add(hopper_poly1305_add(hopper_poly1305_add(hopper_poly1305_add(carry, h0, a), h1, b), h2, c), \
			    h3, d)
#else
#define hopper_poly1305_row(carry, a, b, c, d) ((carry) + (u64)h0 * (a) + (u64)h1 * (b) + (u64)h2 * (c) + (u64)h3 * (d))
#endif

/* BPF has the same steps in assembly. */
HOPPER_ALWAYS_INLINE void hopper_poly1305_block(struct hopper_poly1305 *state, const u8 *block)
{
	/* Read anew for each product, which few registers make cheaper than keeping them. */
	const volatile u32 *r = state->r, *wrapped = state->wrapped;
	u64 carry = hopper_poly1305_excess(state->sum[4]), product;
	u32 h0, h1, h2, h3, h4;

	h0 = carry = carry + state->sum[0] + hopper_get_le(32, block);
	h1 = carry = (carry >> 32) + state->sum[1] + hopper_get_le(32, block + 4);
	h2 = carry = (carry >> 32) + state->sum[2] + hopper_get_le(32, block + 8);
	h3 = carry = (carry >> 32) + state->sum[3] + hopper_get_le(32, block + 12);
	h4 = (carry >> 32) + (state->sum[4] & 3) + 1;

	product = hopper_poly1305_row(0, r[0], wrapped[3], wrapped[2], wrapped[1]);
	state->sum[0] = product;
	product = hopper_poly1305_row(product >> 32, r[1], r[0], wrapped[3], wrapped[2]) + (u64)h4 * wrapped[1];
	state->sum[1] = product;
	product = hopper_poly1305_row(product >> 32, r[2], r[1], r[0], wrapped[3]) + (u64)h4 * wrapped[2];
	state->sum[2] = product;
	product = hopper_poly1305_row(product >> 32, r[3], r[2], r[1], r[0]) + (u64)h4 * wrapped[3];
	state->sum[3] = product;
	state->sum[4] = (product >> 32) + h4 * r[0];
}

/* `key` is the one that started it. */
HOPPER_INLINE void hopper_poly1305_finish(struct hopper_poly1305 *state, const u8 *key, u8 *out)
{
	u64 carry = hopper_poly1305_excess(state->sum[4]), five_more = 5;

	HOPPER_UNROLL
	for (int i = 0; i < 4; i++, carry >>= 32, five_more >>= 32) {
		state->sum[i] = carry += state->sum[i];
		five_more += state->sum[i];
	}
	/* If 5 more reach 2^130, the sum is over the prime; taking that off adds 5 to the bits that count. */
	carry = hopper_poly1305_excess((state->sum[4] & 3) + carry + five_more);
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++, carry >>= 32) {
		carry += (u64)state->sum[i] + hopper_get_le(32, key + 16 + 4 * i);
		hopper_put_le(32, out + 4 * i, (u32)carry);
	}
}

#endif
