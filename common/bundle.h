/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The reader of bundles; docs/formats.md has the layout. It allocates nothing and points into the caller's bytes. */
#ifndef HOPPER_BUNDLE_H
#define HOPPER_BUNDLE_H

#include "allowance.h"
#include "unmanaged.h"

enum {
	HOPPER_BUNDLE_VERSION = 1,
	HOPPER_BUNDLE_MAX = 64 << 20,
	HOPPER_NAME_SIZE = 256,
	HOPPER_MAX_ADDRESSES = 65, /* 64 for IP, and one MAC address */
	HOPPER_MAX_EXEMPT = 4096,
	HOPPER_LINK_KEY_LEN = 32,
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
	HOPPER_RECORD_LEGACY_SENDERS,
	HOPPER_RECORD_STAGE,
	HOPPER_RECORD_DEVICE,
	HOPPER_RECORD_INSIDE,
	HOPPER_RECORD_OUTSIDE,
	HOPPER_RECORD_UNREADY,
	HOPPER_RECORD_EXEMPT,
	HOPPER_RECORD_BROADCAST,
	HOPPER_RECORD_LINK,
	HOPPER_RECORD_GROUP,
	HOPPER_RECORD_LINK_KEY,
	HOPPER_RECORD_NETWORK,
	HOPPER_RECORD_REPLAY_LIMIT,
	HOPPER_RECORD_PROTECTED,
	HOPPER_RECORD_ROUTING,
	HOPPER_RECORD_NUMBERS,
	HOPPER_RECORD_ISOLATE,
	HOPPER_RECORD_MEMBER,
	HOPPER_RECORD_UNMANAGED,
	HOPPER_RECORD_SHARED,
	HOPPER_RECORD_JOIN,
	HOPPER_RECORD_GREET,
	HOPPER_RECORD_RELAY,
	HOPPER_RECORD_RELAY_KEY,
	HOPPER_RECORD_COUNT,
	HOPPER_RECORD_OPTIONAL = 0x8000,
	HOPPER_RECORD_NOTE,
	HOPPER_RECORD_ROUTER,
	/* The parser skips these, so whoever reads one checks its length. */
	HOPPER_RECORD_ISSUED,
	HOPPER_RECORD_EXPIRY,
	HOPPER_RECORD_SLEEPS,
};

/* What a node can read: a bit for each suite's number, and one for each type of record. */
struct hopper_abilities {
	u64 records;
	u64 suites;
};

#define HOPPER_RECORDS_UP_TO(last) ((2ull << (last)) - 2)
#define HOPPER_OUR_ABILITIES \
	((struct hopper_abilities){ HOPPER_RECORDS_UP_TO(HOPPER_RECORD_COUNT - 1), HOPPER_BUILT_SUITES })
/* Release 0.1.0 did not tell them. */
#define HOPPER_FIRST_ABILITIES                                                    \
	((struct hopper_abilities){ HOPPER_RECORDS_UP_TO(HOPPER_RECORD_LINK_KEY), \
				    1 << HOPPER_AES_SHA256 | 1 << HOPPER_SPECK_BLAKE3 })

struct hopper_address {
	u8 family;
	u8 bytes[16];
};

struct hopper_neighbour {
	struct hopper_address address;
	u8 mac[6];
};

/* The start of a network's record. */
struct hopper_network {
	struct hopper_address address;
	u8 free_bits;
};

struct hopper_router_record {
	struct hopper_address address;
	u8 prefix_len;
};

struct hopper_device {
	struct hopper_address address;
	u8 stage;
	u8 mac[6];
	char port[HOPPER_MAX_PATTERN + 1];
};

/* A group, and the inside port of one of its members. */
struct hopper_member {
	struct hopper_address group;
	char port[HOPPER_MAX_PATTERN + 1];
};

enum { HOPPER_VXLAN = 1, HOPPER_L2TP = 2 };

/* Numbers are big-endian. With a relay, that is `remote`, and the bytes of `local` are zeros. */
struct hopper_site_link {
	char name[HOPPER_MAX_PATTERN + 1];
	u8 kind;
	u8 end;
	u8 identifier[4];
	u8 port[2];
	u8 mtu[2];
	struct hopper_address local;
	struct hopper_address remote;
	char bridge[HOPPER_MAX_PATTERN + 1];
	struct hopper_address inner;
	u8 prefix_len;
};

/* All that a relay is told. */
struct hopper_relay {
	struct hopper_address address;
	u8 port[2];
	u8 secret[HOPPER_LINK_KEY_LEN];
};

/* The MACs that a receiver checks for one address: all for its own, and some for a group's. */
struct hopper_share {
	const u8 *keys; /* one for each of those MACs, and then the seal's */
	u32 mask; /* a bit for each of `indices` */
	u32 count;
	u32 key_count;
	u8 indices[HOPPER_MAX_MACS];
};

struct hopper_epoch_summary {
	u32 number;
	struct hopper_params params;
	u32 sends;
	u32 root_keys;
	u32 receivers; /* addresses and networks */
	u32 flows;
	u32 revoked;
	u32 groups;
};

/* All of a bundle that is not secret. A node keeps it beside the keys, to show it and to judge the next bundle. */
struct hopper_summary {
	u8 domain_id[16];
	u64 serial;
	char domain[HOPPER_NAME_SIZE];
	char node[HOPPER_NAME_SIZE];
	struct hopper_legacy legacy;
	u32 mtu;
	u32 epoch_count;
	struct hopper_epoch_summary epochs[HOPPER_LIVE_EPOCHS];
	u32 address_count;
	u32 control_count;
	struct hopper_epoch_summary control[HOPPER_LIVE_EPOCHS];
	struct hopper_controllers controllers;
	struct hopper_broadcasts broadcasts;
	u32 device_count;
	u32 unready_count;
	u32 exempt_count;
	u32 link_count;
	u8 stage; /* of its own addresses */
	u8 transit_stage;
	bool is_delegate;
	bool limits_replays;
};

struct hopper_records {
	const u8 *next;
	const u8 *end;
};

struct hopper_bundle {
	struct hopper_summary summary;
	struct hopper_records settings;
	const struct hopper_legacy_senders *legacy_senders; /* summary.legacy.sender_count of them, or null */
	struct hopper_records records[HOPPER_LIVE_EPOCHS]; /* those of each data epoch */
	struct hopper_records control_records[HOPPER_LIVE_EPOCHS];
	const struct hopper_unmanaged *unmanaged; /* unmanaged_count records, or null */
	struct hopper_abilities needs; /* any free bits count as a network's record */
	u32 unmanaged_count;
	u32 encrypted_flows; /* that the node sends on, in both epochs */
};

enum hopper_succession { HOPPER_SUCCEEDS, HOPPER_OTHER_DOMAIN, HOPPER_OTHER_NODE, HOPPER_OLDER };

u32 hopper_crc32(const u8 *bytes, size_t len);

/* Checks the length, checksum and version. Returns null, or what is wrong. */
const char *hopper_bundle_check_frame(const u8 *bytes, size_t len);

/* The same, and checks every record. It refuses `keep` records: see keep.h. */
const char *hopper_bundle_parse(struct hopper_bundle *bundle, const u8 *bytes, size_t len);

/* The contents of the next record of this type in a parsed bundle, or null after the last. */
const u8 *hopper_records_next(struct hopper_records *records, enum hopper_record_type type);

/* Reads the record of a receiver, a network or a group, each of which starts with an address. */
void hopper_share_read(struct hopper_share *share, const u8 *contents, const struct hopper_params *params);

/* The length of the contents that hopper_records_next() gave. */
HOPPER_INLINE u32 hopper_record_len(const u8 *contents)
{
	return hopper_get_be(16, contents - 2);
}

/* Of a device's, an unready or an exempt record, which has them after the `len` bytes of its other fields, if at all.
 */
HOPPER_INLINE u32 hopper_free_bits_of(const void *contents, u32 len)
{
	return hopper_record_len(contents) > len ? ((const u8 *)contents)[len] : 0;
}

/* Where an address stands to the prefix of an unready or an exempt record. */
HOPPER_INLINE int hopper_record_order(u8 family, const u8 *address, const u8 *contents)
{
	return family - contents[0] ?:
				      hopper_prefix_order(family, address, contents + 1,
							  hopper_free_bits_of(contents, sizeof(struct hopper_address)));
}

HOPPER_INLINE bool hopper_bundle_has(const struct hopper_bundle *bundle, enum hopper_record_type type)
{
	return bundle->needs.records >> type & 1;
}

HOPPER_INLINE bool hopper_can_read(const struct hopper_abilities *abilities, const struct hopper_bundle *bundle)
{
	return !(bundle->needs.records & ~abilities->records) && !(bundle->needs.suites & ~abilities->suites);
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
