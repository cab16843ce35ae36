/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An index of the bundle in force. The keys stay where they are, in its bytes. */
#ifndef HOPPER_KEYRING_H
#define HOPPER_KEYRING_H

#include "bundle.h"

struct hopper_epoch {
	struct hopper_records records;
	u64 *sequences; /* the next number of each flow record */
	u32 number;
	struct hopper_params params; /* zeros where there is no epoch */
	u8 id;
};

enum { HOPPER_FIRST_CONTROL = HOPPER_LIVE_EPOCHS, HOPPER_EPOCHS = 2 * HOPPER_LIVE_EPOCHS };

/* Whether this build can have flows to and from whole networks. */
enum { HOPPER_NETWORKS = HOPPER_SEALED_SUITES && !HOPPER_HAS(LEAN) };

/* All zeros passes nothing. */
struct hopper_keyring {
	struct hopper_records settings;
	struct hopper_epoch epochs[HOPPER_EPOCHS]; /* of each kind, the one for sending is first */
	struct hopper_controllers controllers;
	struct hopper_broadcasts broadcasts;
	struct hopper_legacy legacy;
	const struct hopper_legacy_senders *legacy_senders;
	const struct hopper_unmanaged *unmanaged;
	u16 unmanaged_count;
	u16 mtu;
	u8 stage;
	u8 transit_stage;
	bool forwards;
	bool encrypts; /* some flow that it sends on */
};

/* What this build can read, as it tells the controller. */
extern const struct hopper_abilities hopper_firmware_abilities;

/* Null, or why this build cannot use the bundle. `spare_bytes` are left for sequence numbers. */
const char *hopper_keyring_refusal(const struct hopper_bundle *bundle, size_t spare_bytes);
/* `sequences` has room for each flow of the data epochs. */
void hopper_keyring_index(struct hopper_keyring *keyring, const struct hopper_bundle *bundle,
			  u64 *sequences);
/* Each flow goes on from its number in `old`, or else starts at `fresh`. `old` may be null. */
void hopper_keyring_number(const struct hopper_keyring *keyring, const struct hopper_keyring *old,
			   u64 fresh);

const struct hopper_epoch *hopper_epoch_by_id(const struct hopper_keyring *keyring, u8 id);
/* The first record of this type whose contents start with these bytes, or null. */
const u8 *hopper_find(struct hopper_records records, enum hopper_record_type type,
		      const void *start, size_t len);
const u8 *hopper_find_address(struct hopper_records records, enum hopper_record_type type,
			      u8 family, const u8 *address);
/* Whether an unready or an exempt record has the address, by itself or in a network. */
bool hopper_covers(struct hopper_records records, enum hopper_record_type type, u8 family,
		   const u8 *address);

#endif
