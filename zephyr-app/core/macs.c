/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "macs.h"
#include "message.h"

enum { MOST_KEYS = CONFIG_HOPPER_MACS + (HOPPER_SEALED_SUITES ? HOPPER_SEAL_KEYS : 0) };

struct cached_flow {
	struct hopper_flow flow; /* with cut addresses */
	u8 keys[MOST_KEYS * HOPPER_KEY_LEN];
	u8 epoch;
	bool in_transit;
};

static struct cached_flow flow_keys[CONFIG_HOPPER_CACHED_FLOWS];
static u32 next_victim;

static bool derive(const struct hopper_epoch *epoch, const struct hopper_share *share,
		   const struct hopper_flow *flow, u8 *out)
{
	struct hopper_records records = epoch->records;
	u8 suite = epoch->params.suite;
	struct hopper_input work;

	if (!HOPPER_HAS(FORWARDER) || share->keys) {
		return hopper_derive_flow(suite, share->keys, share->key_count, flow, &work, out);
	}
	for (u32 i = 0; i < share->count; i++) {
		hopper_copy16(out + i * HOPPER_KEY_LEN,
			      hopper_records_next(&records, HOPPER_RECORD_ROOT_KEY) + 1);
	}
	return hopper_derive_receiver(suite, out, share->count, flow, &work, out) &&
	       hopper_derive_flow(suite, out, share->count, flow, &work, out);
}

static enum hopper_verdict verify(const struct hopper_epoch *epoch,
				  const struct hopper_share *share, struct hopper_packet *packet,
				  const u8 *keys)
{
	const struct hopper_message message =
		hopper_message_of(&hopper_node.head, packet, &epoch->params, hopper_node.frame,
				  hopper_seals_for_group(epoch, &packet->flow));

	if (!HOPPER_HAS(FORWARDER) || share->keys) {
		return hopper_message_check(&message, packet, keys, share->indices, share->count);
	}
	return hopper_message_has_macs(&message, packet, keys, share->indices, share->count) ?
		       HOPPER_PASSED :
		       HOPPER_BAD_TAG;
}

enum hopper_verdict hopper_check_tag(const struct hopper_epoch *epoch,
				     const struct hopper_share *share, struct hopper_packet *packet)
{
	const struct hopper_flow *flow = &packet->keyed;
	enum hopper_verdict verdict;
	bool in_transit = !share->keys;
	struct cached_flow fresh;

	for (struct cached_flow *one = flow_keys; one < flow_keys + CONFIG_HOPPER_CACHED_FLOWS;
	     one++) {
		if (one->epoch == epoch->id && one->in_transit == in_transit &&
		    hopper_same(&one->flow, flow, sizeof(*flow))) {
			return verify(epoch, share, packet, one->keys);
		}
	}
	fresh = (struct cached_flow){ .flow = *flow, .epoch = epoch->id, .in_transit = in_transit };
	verdict = derive(epoch, share, flow, fresh.keys) ?
			  verify(epoch, share, packet, fresh.keys) :
			  HOPPER_BAD_TAG;
	if (verdict == HOPPER_PASSED && !in_transit &&
	    hopper_find(epoch->records, HOPPER_RECORD_REVOKED, flow, sizeof(*flow))) {
		verdict = HOPPER_REVOKED;
	}
	if (verdict == HOPPER_PASSED) {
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
