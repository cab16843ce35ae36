/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reading the start of a frame in XDP. The parser may look past a frame's end, so it needs a copy. A helper's call
 * takes as long as a MAC, so the headers of nearly every tagged frame are copied without one.
 */
#ifndef HOPPER_FRAME_H
#define HOPPER_FRAME_H

#include "maps.h"

enum {
	/* Words start at byte 2, as the fields behind the link header do, so that the CPU can forward each store. */
	FIRST_WORD_AT = 2,
	SHORTEST_QUICK = FIRST_WORD_AT + 7 * 8,
	QUICK_LEN = FIRST_WORD_AT + 18 * 8,
	/* What the parser reads of a payload: a fragment header and TCP's, up to its length. */
	PAYLOAD_READ = HOPPER_FRAGMENT_LEN + 13,
};

/* False if the frame ends before the word does. */
HOPPER_INLINE bool copy_word(struct hopper_head *head, const u8 *data, const u8 *end, u32 word)
{
	u32 at = FIRST_WORD_AT + 8 * word;

	if (at >= SHORTEST_QUICK && data + at + 8 > end)
		return false;
	HOPPER_UNALIGNED(volatile u64, head->bytes + at) = HOPPER_UNALIGNED(volatile u64, data + at);
	return true;
}

/* The compiler would not unroll a loop over those. */
#define COPY_THREE(word)                                                             \
	(copy_word(head, data, end, word) && copy_word(head, data, end, word + 1) && \
	 copy_word(head, data, end, word + 2))

/* Returns how many bytes it has copied, which may be none. */
HOPPER_INLINE u32 copy_quickly(const struct xdp_md *context, struct hopper_head *head)
{
	const u8 *data = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	u64 last;

	if (data + SHORTEST_QUICK > end)
		return 0;
	HOPPER_UNALIGNED(u16, head->bytes) = HOPPER_UNALIGNED(u16, data);
	if (COPY_THREE(0) && COPY_THREE(3) && COPY_THREE(6) && COPY_THREE(9) && COPY_THREE(12) && COPY_THREE(15))
		return QUICK_LEN;
	last = at_most(end - data - 8, QUICK_LEN);
	data += last;
	if (data + 8 > end)
		return 0;
	HOPPER_UNALIGNED(u64, head->bytes + last) = HOPPER_UNALIGNED(u64, data);
	return last + 8;
}

HOPPER_OUTLINE int parse_copy(struct scratch *scratch, u32 len)
{
	if (!scratch)
		return HOPPER_UNTAGGED;
	scratch->copied = len < sizeof(scratch->head) ? len : sizeof(scratch->head);
	hopper_parse_link(&scratch->head, len, &scratch->link);
	return hopper_parse(&scratch->head, &scratch->link, &scratch->packet);
}

/* As hopper_parse(), for a frame of `len` bytes in all its buffers. */
HOPPER_INLINE enum hopper_verdict parse_frame(struct xdp_md *context, struct scratch *scratch, u32 len)
{
	enum hopper_verdict verdict;
	bool is_final;

	scratch->copied = copy_quickly(context, &scratch->head);
	forget_values();
	hopper_parse_link(&scratch->head, len, &scratch->link);
	verdict = hopper_parse_inline(&scratch->head, &scratch->link, &scratch->packet);
	forget_values();
	/* Otherwise it may have read what an earlier frame has left. */
	is_final = scratch->copied == len ||
		   (verdict == HOPPER_PASSED && hopper_payload_at(&scratch->packet) + PAYLOAD_READ <= scratch->copied);
	if (is_final)
		return verdict;
	if (bpf_xdp_load_bytes(context, 0, scratch->head.bytes, from_one_to(len, sizeof(scratch->head))))
		return HOPPER_UNTAGGED;
	return parse_copy(scratch, len);
}

#endif
