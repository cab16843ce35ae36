/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_KEYRING_H
#define HOPPER_KEYRING_H

#include <linux/atomic.h>

#include "bundle.h"

struct hopper_inbound;

/* A record of the bundle that starts with a flow or an address. */
struct hopper_entry {
	const u8 *record;
	atomic64_t *sequence; /* of a flow that we send: its next number, which outlives the keyring */
};

struct hopper_index {
	struct hopper_entry *entries; /* sorted */
	u32 count;
};

struct hopper_epoch {
	const struct hopper_epoch_summary *summary;
	struct hopper_index receivers;
	struct hopper_index networks;
	struct hopper_index groups;
	struct hopper_index flows;
	struct hopper_index pairs; /* the encrypted flows, by their addresses alone */
	struct hopper_index peers; /* the flows by their receivers, if one might be a network */
	struct hopper_index revoked;
	struct hopper_inbound *inbound; /* handed on to the next keyring while the epoch lives */
};

/* One bundle, indexed. It does not change once packets can see it. */
struct hopper_keyring {
	struct hopper_summary summary;
	struct hopper_epoch epochs[HOPPER_LIVE_EPOCHS]; /* the one for sending first */
	struct hopper_address addresses[HOPPER_MAX_ADDRESSES];
	struct hopper_address source; /* of its control flow */
	struct hopper_index unready;
	struct hopper_index interfaces; /* in no order */
	const struct hopper_legacy_senders *legacy_senders;
	const struct hopper_unmanaged *unmanaged;
	u32 unmanaged_count;
	u32 encrypted_flows;
	u8 longest_tag;
	bool has_mac;
	bool has_networks;
	u8 *bytes;
	size_t len;
};

#define hopper_for_each_epoch(epoch, keyring)                         \
	for (typeof(&(keyring)->epochs[0]) epoch = (keyring)->epochs; \
	     epoch < (keyring)->epochs + (keyring)->summary.epoch_count; epoch++)

/* Takes over `bytes`, which came from kvmalloc, whether it succeeds or not. */
struct hopper_keyring *hopper_keyring_create(u8 *bytes, size_t len, const char **error);
void hopper_keyring_destroy(struct hopper_keyring *keyring);

const struct hopper_epoch *hopper_keyring_epoch(const struct hopper_keyring *keyring, u8 id);
bool hopper_keyring_has_address(const struct hopper_keyring *keyring, u8 family, const u8 *address);
bool hopper_keyring_names(const struct hopper_keyring *keyring, const char *interface);
/* Whether they have the same addresses, and name the same interfaces. */
bool hopper_keyring_guards_alike(const struct hopper_keyring *old, const struct hopper_keyring *new);
const struct hopper_entry *hopper_index_find(const struct hopper_index *index, const struct hopper_flow *flow);
/* Whether this host sends on an encrypted flow between the same addresses. */
bool hopper_keyring_has_secrets(const struct hopper_keyring *keyring, const struct hopper_flow *flow);
/* These go by the flow's receiver. */
bool hopper_keyring_is_member(const struct hopper_keyring *keyring, const struct hopper_flow *flow);
bool hopper_keyring_is_unready(const struct hopper_keyring *keyring, const struct hopper_flow *flow);
bool hopper_epoch_share(const struct hopper_epoch *epoch, const struct hopper_flow *flow, struct hopper_share *share);
/* Copies a flow that this host would send on, and cuts its receiver as the epoch's keys do. */
void hopper_epoch_cut(const struct hopper_epoch *epoch, const struct hopper_flow *flow, struct hopper_flow *keyed);
bool hopper_epoch_continues(const struct hopper_epoch *old, const struct hopper_epoch *new);

static inline bool hopper_address_is(const struct hopper_address *address, u8 family, const u8 *bytes)
{
	return address->family == family && !memcmp(address->bytes, bytes, hopper_address_len(family));
}

#endif
