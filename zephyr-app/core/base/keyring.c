/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "keyring.h"

#define RECORD(name) (1ull << HOPPER_RECORD_##name)
#define OF_DELEGATES_AND_LINKS \
	(RECORD(DEVICE) | RECORD(INSIDE) | RECORD(OUTSIDE) | RECORD(LINK) | RECORD(LINK_KEY))
#define NOT_LEAN (RECORD(GROUP) | RECORD(UNMANAGED) | RECORD(EXEMPT))

/* A later type of record stays out until the firmware does what it says. */
const struct hopper_abilities hopper_firmware_abilities = {
	.records = (HOPPER_RECORDS_UP_TO(HOPPER_RECORD_NETWORK) | RECORD(ROUTING) |
		    RECORD(NUMBERS) | RECORD(UNMANAGED)) &
		   ~OF_DELEGATES_AND_LINKS & ~(HOPPER_HAS(FORWARDER) ? 0 : RECORD(ROOT_KEY)) &
		   ~(HOPPER_NETWORKS ? 0 : RECORD(NETWORK)) & ~(HOPPER_HAS(LEAN) ? NOT_LEAN : 0),
	.suites = HOPPER_BUILT_SUITES,
};

static const char *why_unreadable(const struct hopper_bundle *bundle)
{
	u64 lacking = bundle->needs.records & ~hopper_firmware_abilities.records;

	if (HOPPER_HAS(LEAN)) {
		return "it has a record that lean firmware cannot read";
	}
	if (lacking & OF_DELEGATES_AND_LINKS) {
		return "firmware cannot be a delegate or the end of a site link";
	}
	if (lacking & RECORD(ROOT_KEY)) {
		return "it is a forwarder's, and CONFIG_HOPPER_FORWARDER is off";
	}
	if (lacking & RECORD(REPLAY_LIMIT)) {
		return "firmware cannot limit replays: take `replay: limit` off this node";
	}
	return "it has a record that firmware cannot read";
}

const char *hopper_keyring_refusal(const struct hopper_bundle *bundle, size_t spare_bytes)
{
	const struct hopper_summary *summary = &bundle->summary;

	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		if (summary->epochs[i].params.macs > CONFIG_HOPPER_MACS ||
		    summary->control[i].params.macs > CONFIG_HOPPER_MACS) {
			return "its tags have more MACs than CONFIG_HOPPER_MACS";
		}
	}
	if (!hopper_can_read(&hopper_firmware_abilities, bundle)) {
		return why_unreadable(bundle);
	}
	if (summary->epochs[0].flows + summary->epochs[1].flows > spare_bytes / sizeof(u64)) {
		return "it needs more than CONFIG_HOPPER_BUNDLE_ROOM";
	}
	return NULL;
}

void hopper_keyring_index(struct hopper_keyring *keyring, const struct hopper_bundle *bundle,
			  u64 *sequences)
{
	const struct hopper_summary *summary = &bundle->summary;

	for (int i = 0; i < HOPPER_EPOCHS; i++) {
		bool control = i >= HOPPER_FIRST_CONTROL;
		const struct hopper_epoch_summary *epochs =
			control ? summary->control : summary->epochs;
		u32 place = i % HOPPER_LIVE_EPOCHS ^ epochs[1].sends;

		keyring->epochs[i] = (struct hopper_epoch){
			.records = (control ? bundle->control_records : bundle->records)[place],
			.sequences = control ? NULL : sequences,
			.number = epochs[place].number,
			.params = epochs[place].params,
			.id = hopper_epoch_id(epochs[place].number, control),
		};
		sequences += control ? 0 : epochs[place].flows;
	}
	keyring->settings = bundle->settings;
	keyring->controllers = summary->controllers;
	keyring->broadcasts = summary->broadcasts;
	keyring->legacy = summary->legacy;
	keyring->legacy_senders = bundle->legacy_senders;
	keyring->unmanaged = bundle->unmanaged;
	keyring->unmanaged_count = bundle->unmanaged_count;
	keyring->mtu = summary->mtu;
	keyring->stage = summary->stage;
	keyring->transit_stage = summary->transit_stage;
	keyring->forwards = hopper_is_forwarder(summary);
	keyring->encrypts = bundle->encrypted_flows;
}

/* 0 for a flow that the keyring lacks; no lease starts there. */
static u64 next_of(const struct hopper_keyring *keyring, const u8 *flow)
{
	u64 next = 0;

	for (int i = 0; keyring && i < HOPPER_LIVE_EPOCHS; i++) {
		struct hopper_records records = keyring->epochs[i].records;
		const u64 *sequence = keyring->epochs[i].sequences;

		for (const u8 *one; (one = hopper_records_next(&records, HOPPER_RECORD_FLOW));
		     sequence++) {
			if (*sequence > next && !memcmp(one, flow, sizeof(struct hopper_flow))) {
				next = *sequence;
			}
		}
	}
	return next;
}

void hopper_keyring_number(const struct hopper_keyring *keyring, const struct hopper_keyring *old,
			   u64 fresh)
{
	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		struct hopper_records records = keyring->epochs[i].records;
		u64 *sequence = keyring->epochs[i].sequences;

		for (const u8 *flow; (flow = hopper_records_next(&records, HOPPER_RECORD_FLOW));) {
			*sequence++ = next_of(old, flow) ?: fresh;
		}
	}
}

const struct hopper_epoch *hopper_epoch_by_id(const struct hopper_keyring *keyring, u8 id)
{
	for (int i = 0; i < HOPPER_EPOCHS; i++) {
		if (keyring->epochs[i].params.macs && keyring->epochs[i].id == id) {
			return &keyring->epochs[i];
		}
	}
	return NULL;
}

const u8 *hopper_find(struct hopper_records records, enum hopper_record_type type,
		      const void *start, size_t len)
{
	const u8 *record;

	do {
		record = hopper_records_next(&records, type);
	} while (record && memcmp(record, start, len));
	return record;
}

const u8 *hopper_find_address(struct hopper_records records, enum hopper_record_type type,
			      u8 family, const u8 *address)
{
	struct hopper_address wanted = { .family = family };

	memcpy(wanted.bytes, address, hopper_address_len(family));
	return hopper_find(records, type, &wanted, 1 + hopper_address_len(family));
}

bool hopper_covers(struct hopper_records records, enum hopper_record_type type, u8 family,
		   const u8 *address)
{
	if (!HOPPER_NETWORKS) {
		return hopper_find_address(records, type, family, address);
	}
	for (const u8 *record; (record = hopper_records_next(&records, type));) {
		if (!hopper_record_order(family, address, record)) {
			return true;
		}
	}
	return false;
}
