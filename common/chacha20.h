/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* ChaCha20 (RFC 8439), a block at a time, for BPF and for firmware. */
#ifndef HOPPER_CHACHA20_H
#define HOPPER_CHACHA20_H

#include "blake3.h"

/* The cipher's first state: its constants, the key, the block counter and the nonce. */
struct hopper_chacha20 {
	u32 words[16];
} __attribute__((aligned(8)));

enum { HOPPER_CHACHA20_COUNTER = 12 };

HOPPER_INLINE void hopper_chacha20_start(struct hopper_chacha20 *cipher, const u8 *key, const u8 *nonce, u32 counter)
{
	/* "expand 32-byte k" */
	cipher->words[0] = 0x61707865;
	cipher->words[1] = 0x3320646e;
	cipher->words[2] = 0x79622d32;
	cipher->words[3] = 0x6b206574;
	HOPPER_UNROLL
	for (int i = 0; i < 8; i++)
		cipher->words[4 + i] = hopper_get_le(32, key + 4 * i);
	cipher->words[HOPPER_CHACHA20_COUNTER] = counter;
	HOPPER_UNROLL
	for (int i = 0; i < 3; i++)
		cipher->words[13 + i] = hopper_get_le(32, nonce + 4 * i);
}

/* BPF brings its own. */
#ifndef HOPPER_CHACHA20_ALL_ROUNDS
#define HOPPER_CHACHA20_ALL_ROUNDS() hopper_chacha20_rounds(v)

HOPPER_ALWAYS_INLINE void hopper_chacha20_mix(u32 *v, int a, int b, int c, int d)
{
	v[a] += v[b];
	v[d] = hopper_ror32(v[d] ^ v[a], 32 - 16);
	v[c] += v[d];
	v[b] = hopper_ror32(v[b] ^ v[c], 32 - 12);
	v[a] += v[b];
	v[d] = hopper_ror32(v[d] ^ v[a], 32 - 8);
	v[c] += v[d];
	v[b] = hopper_ror32(v[b] ^ v[c], 32 - 7);
}

HOPPER_ALWAYS_INLINE void hopper_chacha20_rounds(u32 *v)
{
	for (int round = 0; round < 20; round += 2) {
		hopper_chacha20_mix(v, 0, 4, 8, 12);
		hopper_chacha20_mix(v, 1, 5, 9, 13);
		hopper_chacha20_mix(v, 2, 6, 10, 14);
		hopper_chacha20_mix(v, 3, 7, 11, 15);
		hopper_chacha20_mix(v, 3, 4, 9, 14);
		hopper_chacha20_mix(v, 0, 5, 10, 15);
		hopper_chacha20_mix(v, 1, 6, 11, 12);
		hopper_chacha20_mix(v, 2, 7, 8, 13);
	}
}
#endif

/* XORs the block with the next of the key stream. */
HOPPER_OUTLINE int hopper_chacha20_block(struct hopper_chacha20 *cipher, struct hopper_block *block)
{
	HOPPER_NONNULL(cipher && block);
	u32 v[16];

	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		v[i] = cipher->words[i];
	HOPPER_CHACHA20_ALL_ROUNDS();
	HOPPER_UNROLL
	for (int i = 0; i < 16; i++)
		hopper_put_le(32, block->bytes + 4 * i,
			      hopper_get_le(32, block->bytes + 4 * i) ^ (v[i] + cipher->words[i]));
	cipher->words[HOPPER_CHACHA20_COUNTER]++;
	return 0;
}

#endif
