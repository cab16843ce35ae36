/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "macs.h"
#include "blake3.h"
#include "speck.h"

struct some_keys {
	u8 bytes[CONFIG_HOPPER_MACS * HOPPER_KEY_LEN];
} __attribute__((aligned(8)));

struct cached_flow {
	struct hopper_flow flow;
	struct some_keys keys;
	u8 epoch;
	bool in_transit;
};

static struct cached_flow flow_keys[CONFIG_HOPPER_CACHED_FLOWS];
static u32 next_victim;
/* hopper_cbc() returns nothing, and what a failed driver leaves must not count as a MAC. */
static bool failed;

void hopper_cbc(u8 suite, const u8 *keys, u32 count, const struct hopper_input *input, u8 *out)
{
	if (!hopper_uses_aes(suite)) {
		hopper_speck_cbc(keys, count, input, out);
		return;
	}
	for (; count; count--, keys += HOPPER_KEY_LEN, out += HOPPER_KEY_LEN) {
		failed |= !hopper_aes_cbc(keys, input->bytes, (input->len + 15) & ~15, out);
	}
}

static __attribute__((noinline)) void hash(u8 suite, const u8 *message, size_t len, u8 *digest)
{
	struct hopper_blake3_stream stream;

	if (hopper_uses_aes(suite)) {
		failed |= !hopper_sha256(message, len, digest);
		return;
	}
	hopper_blake3_start(&stream);
	hopper_blake3_update(&stream, message, len);
	hopper_blake3_finish(&stream, digest);
}

bool hopper_make_tag(const struct hopper_params *params, const u8 *keys, const u8 *message,
		     size_t len, u8 *tag)
{
	struct hopper_input digest;
	struct some_keys macs;

	failed = false;
	hash(params->suite, message, len, digest.bytes);
	hopper_compute_macs(params->suite, keys, params->macs, &digest, macs.bytes);
	hopper_write_tag(tag, params, macs.bytes);
	return !failed;
}

/* Some hash hardware takes only one piece, so the header stands in for the end of the tag. */
static void hash_received(u8 suite, const struct hopper_packet *packet, u8 *digest)
{
	u8 *message = hopper_node.frame + hopper_payload_at(packet) - HOPPER_HEADER_LEN;
	u8 header[HOPPER_HEADER_LEN], covered[HOPPER_HEADER_LEN];

	hopper_copy16(header, hopper_node.frame + packet->header_at);
	hopper_copy16(covered, message);
	hopper_copy16(message, header);
	hash(suite, message, HOPPER_HEADER_LEN + packet->payload_len, digest);
	hopper_copy16(message, covered);
}

static void derive(const struct hopper_epoch *epoch, const struct hopper_share *share,
		   const struct hopper_flow *flow, u8 *out)
{
	struct hopper_records records = epoch->records;
	const u8 *receiver_keys = share->keys;
	struct hopper_input work;

	if (HOPPER_HAS(FORWARDER) && !receiver_keys) {
		for (u32 i = 0; i < share->count; i++) {
			hopper_copy16(out + i * HOPPER_KEY_LEN,
				      hopper_records_next(&records, HOPPER_RECORD_ROOT_KEY) + 1);
		}
		hopper_derive_receiver(epoch->params.suite, out, share->count, flow, &work, out);
		receiver_keys = out;
	}
	hopper_derive_flow(epoch->params.suite, receiver_keys, share->count, flow, &work, out);
}

static bool matches(const struct hopper_epoch *epoch, const struct hopper_share *share,
		    const struct hopper_packet *packet, const struct some_keys *keys)
{
	struct hopper_input digest;
	struct some_keys macs;

	hash_received(epoch->params.suite, packet, digest.bytes);
	hopper_compute_macs(epoch->params.suite, keys->bytes, share->count, &digest, macs.bytes);
	return hopper_tag_matches(hopper_tag_of(&hopper_node.head, packet), epoch->params.mac_len,
				  share->indices, share->count, macs.bytes) &&
	       !failed;
}

enum hopper_verdict hopper_check_tag(const struct hopper_epoch *epoch,
				     const struct hopper_share *share,
				     const struct hopper_packet *packet)
{
	const struct hopper_flow *flow = &packet->flow;
	enum hopper_verdict verdict = HOPPER_PASSED;
	bool in_transit = !share->keys;
	struct cached_flow fresh;

	failed = false;
	for (struct cached_flow *one = flow_keys; one < flow_keys + CONFIG_HOPPER_CACHED_FLOWS;
	     one++) {
		if (one->epoch == epoch->id && one->in_transit == in_transit &&
		    !memcmp(&one->flow, flow, sizeof(*flow))) {
			return matches(epoch, share, packet, &one->keys) ? HOPPER_PASSED :
									   HOPPER_BAD_TAG;
		}
	}
	fresh = (struct cached_flow){ .flow = *flow, .epoch = epoch->id, .in_transit = in_transit };
	derive(epoch, share, flow, fresh.keys.bytes);
	if (!matches(epoch, share, packet, &fresh.keys)) {
		verdict = HOPPER_BAD_TAG;
	} else if (!in_transit &&
		   hopper_find(epoch->records, HOPPER_RECORD_REVOKED, flow, sizeof(*flow))) {
		verdict = HOPPER_REVOKED;
	} else {
		flow_keys[next_victim] = fresh;
		next_victim = (next_victim + 1) % CONFIG_HOPPER_CACHED_FLOWS;
	}
	hopper_wipe(&fresh, sizeof(fresh));
	return verdict;
}

void hopper_forget_flow_keys(void)
{
	hopper_wipe(flow_keys, sizeof(flow_keys));
}
