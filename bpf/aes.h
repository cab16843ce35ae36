/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* AES-128 encryption in CBC mode from tables, for kernels that lend BPF no cipher. It is not constant-time. */
#ifndef HOPPER_AES_H
#define HOPPER_AES_H

#include "aes128.h"
#include "pairs.h"

/* SubBytes and MixColumns for a byte in each of the other rows. */
#define AES_ROW1(s) AES_COLUMN(AES_TWICE(s) ^ s, AES_TWICE(s), s, s),
#define AES_ROW2(s) AES_COLUMN(s, AES_TWICE(s) ^ s, AES_TWICE(s), s),
#define AES_ROW3(s) AES_COLUMN(s, s, AES_TWICE(s) ^ s, AES_TWICE(s)),
/* SubBytes alone, for the last round and the key schedule. */
#define AES_PLAIN0(s) AES_COLUMN(s, 0, 0, 0),
#define AES_PLAIN1(s) AES_COLUMN(0, s, 0, 0),
#define AES_PLAIN2(s) AES_COLUMN(0, 0, s, 0),
#define AES_PLAIN3(s) AES_COLUMN(0, 0, 0, s),

static const struct {
	u32 mixed[4][256];
	u32 plain[4][256];
} aes_tables = {
	{ { AES_SBOX(AES_ROW0) }, { AES_SBOX(AES_ROW1) }, { AES_SBOX(AES_ROW2) }, { AES_SBOX(AES_ROW3) } },
	{ { AES_SBOX(AES_PLAIN0) }, { AES_SBOX(AES_PLAIN1) }, { AES_SBOX(AES_PLAIN2) }, { AES_SBOX(AES_PLAIN3) } },
};

/*
 * The state lies in memory, where one load picks out a byte; from a register that takes three instructions. A lookup is
 * in assembly because the compiler would give each table a register, and spill them.
 */
union aes_state {
	u32 columns[4];
	u8 bytes[AES_BLOCK_LEN];
};

#define AES_LOOK_UP(table, byte)                                                            \
	({                                                                                  \
		u64 entry = (byte);                                                         \
		asm volatile("%0 <<= 2; %0 += %1; %0 = *(u32 *)(%0 + %2)"                   \
			     : "+r"(entry)                                                  \
			     : "r"(&aes_tables), "i"(offsetof(typeof(aes_tables), table))); \
		entry;                                                                      \
	})

/* A column of the next state. Row r of it comes from r columns further on. */
#define AES_COLUMN_AFTER(tables, state, column)                             \
	(AES_LOOK_UP(tables[0], (state)->bytes[4 * (column)]) ^             \
	 AES_LOOK_UP(tables[1], (state)->bytes[(4 * (column) + 5) % 16]) ^  \
	 AES_LOOK_UP(tables[2], (state)->bytes[(4 * (column) + 10) % 16]) ^ \
	 AES_LOOK_UP(tables[3], (state)->bytes[(4 * (column) + 15) % 16]))

/* Round keys are made as they are needed: two schedules would not fit on the stack. */
struct aes_lane {
	union aes_state state;
	union aes_state key;
};

#define AES_ROUND(tables, lane, constant)                                                         \
	do {                                                                                      \
		u32 columns[4], word = AES_LOOK_UP(plain[0], (lane)->key.bytes[13]) ^ (constant); \
                                                                                                  \
		word ^= AES_LOOK_UP(plain[1], (lane)->key.bytes[14]);                             \
		word ^= AES_LOOK_UP(plain[2], (lane)->key.bytes[15]);                             \
		word ^= AES_LOOK_UP(plain[3], (lane)->key.bytes[12]);                             \
		HOPPER_UNROLL                                                                     \
		for (int i = 0; i < 4; i++) {                                                     \
			(lane)->key.columns[i] = word ^= (lane)->key.columns[i];                  \
			columns[i] = AES_COLUMN_AFTER(tables, &(lane)->state, i) ^ word;          \
			asm volatile("" : "+w"(columns[i]));                                      \
		}                                                                                 \
		HOPPER_UNROLL                                                                     \
		for (int i = 0; i < 4; i++)                                                       \
			(lane)->state.columns[i] = columns[i];                                    \
	} while (0)

HOPPER_INLINE void aes_begin_block(volatile struct aes_lane *lane, const u8 *key, const u8 *block)
{
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		u32 word = hopper_get_le(32, key + 4 * i);

		lane->key.columns[i] = word;
		lane->state.columns[i] ^= word ^ hopper_get_le(32, block + 4 * i);
	}
}

/* Each round waits for the last, so two keys side by side take little longer than one. */
HOPPER_OUTLINE int aes_two_keys(const struct slot_pair *keys, const struct hopper_input *input, struct slot_pair *out)
{
	HOPPER_NONNULL(keys && input && out);
	volatile struct aes_lane first, second;

	HOPPER_UNROLL
	for (int i = 0; i < 4; i++)
		first.state.columns[i] = second.state.columns[i] = 0;
	HOPPER_KEEP_LOOP
	for (u32 at = 0; at < sizeof(input->bytes) && at < input->len; at += AES_BLOCK_LEN) {
		aes_begin_block(&first, keys->first, input->bytes + at);
		aes_begin_block(&second, keys->second, input->bytes + at);
		HOPPER_KEEP_LOOP
		for (u32 constant = 1; constant != AES_LAST_CONSTANT; constant = AES_TWICE(constant)) {
			AES_ROUND(mixed, &first, constant);
			AES_ROUND(mixed, &second, constant);
		}
		AES_ROUND(plain, &first, AES_LAST_CONSTANT);
		AES_ROUND(plain, &second, AES_LAST_CONSTANT);
	}
	HOPPER_UNROLL
	for (int i = 0; i < 4; i++) {
		hopper_put_le(32, out->first + 4 * i, first.state.columns[i]);
		hopper_put_le(32, out->second + 4 * i, second.state.columns[i]);
	}
	return 0;
}

#endif
