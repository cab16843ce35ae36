// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The input is the choices below, and a tagged frame. It is checked as it is, then tagged anew and checked again, and
 * at last with one bit changed.
 */
#include "fuzz.h"
#include "message.h"

struct choices {
	u8 suite; /* counted down from the sealed one */
	u8 macs;
	u8 mac_len;
	u8 changed_at[2]; /* from our header on */
	u8 changed_bit;
};

static const struct hopper_broadcasts broadcasts = { 1, { { 192, 0, 2, 255 } } };

struct arrival {
	struct hopper_head head;
	struct hopper_packet packet;
	struct hopper_message message;
	u8 *frame;
};

/* Whether a receiver would get as far as the MACs. */
static bool arrive(struct arrival *out, struct input frame, const struct hopper_params *params)
{
	struct hopper_link link;

	*out = (struct arrival){ .frame = copy_of(frame, 0) };
	memcpy(&out->head, frame.bytes, frame.len < sizeof(out->head) ? frame.len : sizeof(out->head));
	hopper_parse_link(&out->head, frame.len, &link);
	if (hopper_parse(&out->head, &link, &out->packet) != HOPPER_PASSED ||
	    !hopper_read_tag(&out->packet, hopper_tag_of(&out->head, &out->packet), params, &broadcasts))
		return false;
	out->message = hopper_message_of(&out->head, &out->packet, params, out->frame,
					 hopper_is_to_group(&broadcasts, &out->packet.flow));
	return true;
}

static const u8 *keys_of(const struct arrival *arrival, const struct hopper_params *params)
{
	static struct hopper_keys keys;
	struct hopper_input work;

	for (u32 i = 0; i < sizeof(keys.bytes); i++)
		keys.bytes[i] = i % 251;
	assert(hopper_derive_receiver(params->suite, keys.bytes, hopper_key_count(params), &arrival->packet.keyed,
				      &work, keys.bytes));
	assert(hopper_derive_flow(params->suite, keys.bytes, hopper_key_count(params), &arrival->packet.keyed, &work,
				  keys.bytes));
	return keys.bytes;
}

/* Whether its MACs and its seal are right. If so its payload must be `plain`'s, and if not, left as it came. */
static bool verifies(struct input frame, const struct hopper_params *params, const u8 *plain)
{
	enum hopper_verdict verdict = HOPPER_BAD_TAG;
	struct arrival arrival;
	bool right;

	if (arrive(&arrival, frame, params))
		verdict = hopper_message_check(&arrival.message, &arrival.packet, keys_of(&arrival, params), NULL,
					       params->macs);
	right = verdict != HOPPER_BAD_TAG && verdict != HOPPER_BAD_SEAL;
	if (!right)
		assert(!memcmp(arrival.frame, frame.bytes, frame.len));
	else if (plain)
		assert(!memcmp(arrival.message.payload, plain + hopper_payload_at(&arrival.packet),
			       arrival.message.len));
	free(arrival.frame);
	return right;
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	const struct choices *choices = (const void *)bytes;
	struct hopper_params params;
	struct arrival sent;

	if (len < sizeof(*choices))
		return 0;
	struct input frame = { bytes + sizeof(*choices), len - sizeof(*choices) };

	params = (struct hopper_params){ HOPPER_SIPHASH_CHACHA20 - choices->suite % 3, choices->macs, choices->mac_len,
					 0 };
	if (!hopper_complete_params(&params))
		return 0;
	verifies(frame, &params, NULL);
	if (arrive(&sent, frame, &params)) {
		u8 *header = sent.frame + sent.packet.header_at;
		u32 covered = HOPPER_HEADER_LEN + params.tag_len + sent.packet.payload_len;

		sent.message.tag = header + HOPPER_HEADER_LEN;
		assert(hopper_message_tag(&sent.message, &sent.packet, keys_of(&sent, &params)));
		assert(verifies((struct input){ sent.frame, frame.len }, &params, frame.bytes));
		header[hopper_get_be(16, choices->changed_at) % covered] ^= 1 << choices->changed_bit % 8;
		assert(!verifies((struct input){ sent.frame, frame.len }, &params, NULL));
	}
	free(sent.frame);
	return 0;
}
