/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What common/message.h asks of a platform. The linker drops what no suite of the build uses. */
#include "base/board.h"
#include "chacha20.h"
#include "message.h"
#include "poly1305.h"

bool hopper_aes_cbc(const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	for (; count; count--, keys += HOPPER_KEY_LEN, out += HOPPER_KEY_LEN) {
		if (!hopper_board_aes_cbc(keys, input->bytes, (input->len + 15) & ~15, out)) {
			return false;
		}
	}
	return true;
}

/*
 * Some hash hardware takes only one piece, so the header stands in for the 16 bytes before the
 * payload. The core hashes nothing but whole packets in its own frame, which has those bytes.
 */
bool hopper_sha256(const struct hopper_part *parts, u32 count, u8 *digest)
{
	u8 *start = (u8 *)parts[1].bytes - HOPPER_HEADER_LEN;
	u8 header[HOPPER_HEADER_LEN], covered[HOPPER_HEADER_LEN];
	bool hashed;

	hopper_copy16(header, parts[0].bytes);
	hopper_copy16(covered, start);
	hopper_copy16(start, header);
	hashed = count == 2 && hopper_board_sha256(start, HOPPER_HEADER_LEN + parts[1].len, digest);
	hopper_copy16(start, covered);
	return hashed;
}

/* By words, since a small C library sets a byte at a time. */
static void wipe_words(volatile u32 *words, size_t len)
{
	for (; len; len -= sizeof(*words)) {
		*words++ = 0;
	}
}

/* Mbed TLS has these two, but a build that follows no controller would link it for them alone. */
void hopper_chacha20(const u8 *key, const u8 *nonce, u32 counter, u8 *bytes, size_t len)
{
	struct hopper_chacha20 cipher;
	union {
		struct hopper_block block;
		u32 words[16];
	} last;

	hopper_chacha20_start(&cipher, key, nonce, counter);
	for (; len >= sizeof(last); bytes += sizeof(last), len -= sizeof(last)) {
		hopper_chacha20_block(&cipher, (struct hopper_block *)bytes);
	}
	if (len) {
		memcpy(&last, bytes, len);
		hopper_chacha20_block(&cipher, &last.block);
		memcpy(bytes, &last, len);
		wipe_words(last.words, sizeof(last));
	}
	wipe_words(cipher.words, sizeof(cipher));
}

static __attribute__((noinline)) void absorb(struct hopper_poly1305 *state, const u8 *bytes,
					     size_t blocks)
{
	for (; blocks; blocks--, bytes += HOPPER_POLY1305_BLOCK) {
		hopper_poly1305_block(state, bytes);
	}
}

void hopper_poly1305(const u8 *key, const struct hopper_part *parts, u32 count, u8 *out)
{
	struct hopper_poly1305 state;
	u8 begun[HOPPER_POLY1305_BLOCK];
	size_t filled = 0;

	hopper_poly1305_start(&state, key);
	for (; count; count--, parts++) {
		const u8 *bytes = parts->bytes, *end = bytes + parts->len;

		while (bytes < end) {
			size_t blocks = filled ? 0 : (end - bytes) / sizeof(begun);

			if (blocks) {
				absorb(&state, bytes, blocks);
				bytes += blocks * sizeof(begun);
				continue;
			}
			while (bytes < end && filled < sizeof(begun)) {
				begun[filled++] = *bytes++;
			}
			absorb(&state, begun, filled / sizeof(begun));
			filled %= sizeof(begun);
		}
	}
	hopper_poly1305_finish(&state, key, out);
	wipe_words((u32 *)&state, sizeof(state));
}
