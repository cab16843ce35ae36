// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* For primitives.py, where Python has no blake3 module. */
#include "blake3.h"

enum { LARGEST = 128 << 10 };

/* `key` is 32 bytes, or null for the plain hash. */
int hopper_blake3(const u8 *bytes, size_t len, u8 *out, const u8 *key)
{
	struct hopper_blake3_stream stream;

	if (len > LARGEST)
		return -1;
	if (key)
		hopper_blake3_start_keyed(&stream, key);
	else
		hopper_blake3_start(&stream);
	hopper_blake3_update(&stream, bytes, len);
	hopper_blake3_finish(&stream, out);
	return 0;
}
