/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The reader of bundles; docs/formats.md has the layout. It allocates nothing and points into the caller's bytes. */
#ifndef HOPPER_BUNDLE_H
#define HOPPER_BUNDLE_H

#include "control.h"
#include "legacy.h"

enum {
	HOPPER_BUNDLE_VERSION = 1,
	HOPPER_BUNDLE_MAX = 64 << 20,
	HOPPER_NAME_SIZE = 256,
	HOPPER_MAX_ADDRESSES = 64,
	HOPPER_MAX_PATTERN = 15,
	HOPPER_MAX_NOTE = 512,
	HOPPER_PREAMBLE_LEN = 36,
	HOPPER_RECORD_HEADER_LEN = 4,
	HOPPER_EPOCH_RECORD_LEN = 8,
	HOPPER_CHECKSUM_LEN = 4,
};

enum hopper_record_type {
	HOPPER_RECORD_DOMAIN = 1,
	HOPPER_RECORD_NODE,
	HOPPER_RECORD_MTU,
	HOPPER_RECORD_LEGACY,
	HOPPER_RECORD_EPOCH,
	HOPPER_RECORD_ROOT_KEY,
	HOPPER_RECORD_RECEIVER,
	HOPPER_RECORD_FLOW,
	HOPPER_RECORD_REVOKED,
	HOPPER_RECORD_ADDRESS,
	HOPPER_RECORD_CONTROLLER,
	HOPPER_RECORD_SOURCE,
	HOPPER_RECORD_INTERFACE,
	HOPPER_RECORD_NEIGHBOUR,
	HOPPER_RECORD_CONTROL_EPOCH,
	HOPPER_RECORD_KEEP,
	HOPPER_RECORD_OPTIONAL = 0x8000,
	HOPPER_RECORD_NOTE,
};

struct hopper_address {
	u8 family;
	u8 bytes[16];
};

struct hopper_neighbour {
	struct hopper_address address;
	u8 mac[6];
};

struct hopper_epoch_summary {
	u32 number;
	struct hopper_params params;
	u32 sends;
	u32 root_keys;
	u32 receivers;
	u32 flows;
	u32 revoked;
};

/* All of a bundle that is not secret. A node keeps it beside the keys, to show it and to judge the next bundle. */
struct hopper_summary {
	u8 domain_id[16];
	u64 serial;
	char domain[HOPPER_NAME_SIZE];
	char node[HOPPER_NAME_SIZE];
	u32 rates[HOPPER_RULE_COUNT]; /* 0 where there is no rule */
	u32 mtu;
	u32 epoch_count;
	struct hopper_epoch_summary epochs[HOPPER_LIVE_EPOCHS];
	u32 address_count;
	u32 control_count;
	struct hopper_epoch_summary control[HOPPER_LIVE_EPOCHS];
	struct hopper_controllers controllers;
};

struct hopper_records {
	const u8 *next;
	const u8 *end;
};

struct hopper_bundle {
	struct hopper_summary summary;
	struct hopper_records settings;
	struct hopper_records records[HOPPER_LIVE_EPOCHS]; /* those of each data epoch */
	struct hopper_records control_records[HOPPER_LIVE_EPOCHS];
};

enum hopper_succession { HOPPER_SUCCEEDS, HOPPER_OTHER_DOMAIN, HOPPER_OTHER_NODE, HOPPER_OLDER };

u32 hopper_crc32(const u8 *bytes, size_t len);

/* Checks the length, checksum and version. Returns null, or what is wrong. */
const char *hopper_bundle_check_frame(const u8 *bytes, size_t len);

/* The same, and checks every record. It refuses `keep` records: see keep.h. */
const char *hopper_bundle_parse(struct hopper_bundle *bundle, const u8 *bytes, size_t len);

/* The contents of the next record of this type in a parsed bundle, or null after the last. */
const u8 *hopper_records_next(struct hopper_records *records, enum hopper_record_type type);

/* The length of the contents that hopper_records_next() gave. */
HOPPER_INLINE u32 hopper_record_len(const u8 *contents)
{
	return hopper_get_be(16, contents - 2);
}

HOPPER_INLINE bool hopper_is_host(const struct hopper_summary *summary)
{
	return summary->address_count;
}

HOPPER_INLINE bool hopper_is_forwarder(const struct hopper_summary *summary)
{
	return summary->epochs[0].root_keys || summary->epochs[1].root_keys || summary->control[0].root_keys ||
	       summary->control[1].root_keys;
}

/* Whether `next` may replace the bundle in force. */
enum hopper_succession hopper_bundle_succession(const struct hopper_summary *in_force,
						const struct hopper_summary *next);

#endif
