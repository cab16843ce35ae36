/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* SipHash-2-4, for the sealed suite's MACs and keys. No platform of ours has its 128-bit form. */
#ifndef HOPPER_SIPHASH_H
#define HOPPER_SIPHASH_H

#include "tag.h"

struct hopper_siphash {
	u64 v0, v1, v2, v3;
};

HOPPER_INLINE u64 hopper_rol64(u64 word, unsigned int bits)
{
	return word << bits | word >> (64 - bits);
}

#if defined(__OPTIMIZE_SIZE__) && defined(__thumb2__)
/* A Cortex-M shifts for free within an XOR, unless the compiler sees the rotation and finishes it first. */
HOPPER_ALWAYS_INLINE u64 hopper_siphash_mix(u64 word, unsigned int bits, u64 other)
{
	u32 low = word, high = word >> 32, new_low = (u32)other ^ low << bits, new_high = other >> 32 ^ high << bits;

	asm("" : "+r"(new_low), "+r"(new_high));
	return (u64)(new_high ^ low >> (32 - bits)) << 32 | (new_low ^ high >> (32 - bits));
}

/* It has no register left to count a word's two rounds in. */
#define HOPPER_SIPHASH_UNROLL _Pragma("GCC unroll 2")
#else
#define hopper_siphash_mix(word, bits, other) (hopper_rol64(word, bits) ^ (other))
#define HOPPER_SIPHASH_UNROLL HOPPER_UNROLL
#endif

HOPPER_ALWAYS_INLINE void hopper_siphash_round(struct hopper_siphash *s)
{
	s->v0 += s->v1;
	s->v2 += s->v3;
	s->v1 = hopper_siphash_mix(s->v1, 13, s->v0);
	s->v3 = hopper_siphash_mix(s->v3, 16, s->v2);
	s->v0 = hopper_rol64(s->v0, 32);
	s->v2 += s->v1;
	s->v0 += s->v3;
	s->v1 = hopper_siphash_mix(s->v1, 17, s->v2);
	s->v3 = hopper_siphash_mix(s->v3, 21, s->v0);
	s->v2 = hopper_rol64(s->v2, 32);
}

HOPPER_ALWAYS_INLINE void hopper_siphash_rounds(struct hopper_siphash *s, int count)
{
	HOPPER_SIPHASH_UNROLL
	for (int i = 0; i < count; i++)
		hopper_siphash_round(s);
}

HOPPER_ALWAYS_INLINE void hopper_siphash_start(struct hopper_siphash *s, const u8 *key)
{
	u64 low = hopper_get_le(64, key), high = hopper_get_le(64, key + 8);

	/* "somepseudorandomlygeneratedbytes" */
	*s = (struct hopper_siphash){ low ^ 0x736f6d6570736575, high ^ 0x646f72616e646f6d, low ^ 0x6c7967656e657261,
				      high ^ 0x7465646279746573 };
}

HOPPER_ALWAYS_INLINE void hopper_siphash_absorb(struct hopper_siphash *s, u64 word)
{
	s->v3 ^= word;
	hopper_siphash_rounds(s, 2);
	s->v0 ^= word;
}

HOPPER_ALWAYS_INLINE u64 hopper_siphash_squeeze(struct hopper_siphash *s)
{
	hopper_siphash_rounds(s, 4);
	return s->v0 ^ s->v1 ^ s->v2 ^ s->v3;
}

/* The same with one copy of the round, for what firmware does seldom, and for all that lean firmware does. */
#ifdef __OPTIMIZE_SIZE__
static __attribute__((noinline, unused)) u64 hopper_siphash_step(struct hopper_siphash *s, u64 word, int rounds)
{
	s->v3 ^= word;
	while (rounds--)
		hopper_siphash_round(s);
	s->v0 ^= word;
	return s->v0 ^ s->v1 ^ s->v2 ^ s->v3;
}

#define hopper_siphash_take(s, word) hopper_siphash_step(s, word, 2)
#define hopper_siphash_give(s) hopper_siphash_step(s, 0, 4)
#else
#define hopper_siphash_take hopper_siphash_absorb
#define hopper_siphash_give hopper_siphash_squeeze
#endif

#ifdef __OPTIMIZE_SIZE__
#define HOPPER_UNROLLED_WORDS 0
#else
#define HOPPER_UNROLLED_WORDS HOPPER_MIN_WORDS
#endif

/* Fills the first half of a slot for each key. The input has HOPPER_MIN_WORDS or more. */
static inline void hopper_siphash_macs(const u8 *keys, u32 count, const struct hopper_words *input, u8 *macs)
{
	for (u32 i = 0; i < count; i++) {
		struct hopper_siphash state;
		u32 word = 0;

		hopper_siphash_start(&state, keys + i * HOPPER_KEY_LEN);
		HOPPER_UNROLL
		for (; word != HOPPER_UNROLLED_WORDS; word++)
			hopper_siphash_absorb(&state, hopper_get_le(64, input->bytes + 8 * word));
		for (; word < input->count; word++) {
			if (HOPPER_HAS(LEAN))
				hopper_siphash_take(&state, hopper_get_le(64, input->bytes + 8 * word));
			else
				hopper_siphash_absorb(&state, hopper_get_le(64, input->bytes + 8 * word));
		}
		state.v2 ^= 0xff;
		hopper_put_le(64, macs + i * HOPPER_KEY_LEN,
			      HOPPER_HAS(LEAN) ? hopper_siphash_give(&state) : hopper_siphash_squeeze(&state));
	}
}

/* hopper_prf() for SipHash. Every input has 8 to 23 bytes. */
static inline void hopper_siphash_keys(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	u64 last = hopper_get_le(64, input->bytes + (input->len & 0x18)) | (u64)input->len << 56;

	for (u32 i = 0; i < count; i++) {
		struct hopper_siphash state;

		hopper_siphash_start(&state, keys + i * HOPPER_KEY_LEN);
		state.v1 ^= 0xee;
		hopper_siphash_take(&state, hopper_get_le(64, input->bytes));
		if (input->len >= 16)
			hopper_siphash_take(&state, hopper_get_le(64, input->bytes + 8));
		hopper_siphash_take(&state, last);
		state.v2 ^= 0xee;
		hopper_put_le(64, out + i * HOPPER_KEY_LEN, hopper_siphash_give(&state));
		state.v1 ^= 0xdd;
		hopper_put_le(64, out + i * HOPPER_KEY_LEN + 8, hopper_siphash_give(&state));
	}
}

#endif
