/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the libFuzzer harnesses share. */
#ifndef FUZZ_H
#define FUZZ_H

#include <assert.h>
#include <stdlib.h>

#include "bundle.h"

/* What is left of the fuzzer's bytes. */
struct input {
	const u8 *bytes;
	size_t len;
};

static inline u8 take_byte(struct input *input)
{
	if (!input->len)
		return 0;
	input->len--;
	return *input->bytes++;
}

/* A two-byte length, and that many bytes or all the rest. */
static inline struct input take_part(struct input *input)
{
	size_t len = take_byte(input) << 8;
	struct input part;

	len |= take_byte(input);
	part = (struct input){ input->bytes, len < input->len ? len : input->len };
	input->bytes += part.len;
	input->len -= part.len;
	return part;
}

/* On the heap and with no spare byte beyond `room`, so that the sanitizer sees any overrun. */
static inline u8 *copy_of(struct input input, size_t room)
{
	return memcpy(malloc(input.len + room), input.bytes, input.len);
}

/* No fuzzer guesses a checksum. */
static inline void mend_checksum(u8 *bytes, size_t len)
{
	if (len >= HOPPER_CHECKSUM_LEN)
		hopper_put_be(32, bytes + len - HOPPER_CHECKSUM_LEN, hopper_crc32(bytes, len - HOPPER_CHECKSUM_LEN));
}

static inline void mend_bundle(u8 *bytes, size_t len)
{
	if (len < HOPPER_PREAMBLE_LEN)
		return;
	hopper_put_be(32, bytes + 8, len);
	mend_checksum(bytes, len);
}

#endif
