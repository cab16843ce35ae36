/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "records.h"
#include "bundle.h"

enum { VERSION = 1, CONTENTS_AT = 8, FRAMING = CONTENTS_AT + HOPPER_CHECKSUM_LEN };
enum { LEASE_LEN = 10, IDENTITY_LEN = 14 + HOPPER_SECRET_LEN, RANDOM_BITS = 10 };

/* At 20,000 packets a second this lasts for 27 years, and there are a million of them. */
#define LEASE_SIZE (1ull << 44)

static bool read_record(const char *name, const char *magic, u8 *record, size_t len)
{
	return hopper_setting_read(name, record, FRAMING + len) == FRAMING + len &&
	       !memcmp(record, magic, 4) && hopper_get_be(32, record + 4) == VERSION << 16 &&
	       hopper_get_be(32, record + CONTENTS_AT + len) ==
		       hopper_crc32(record, CONTENTS_AT + len);
}

static bool write_record(const char *name, const char *magic, u8 *record, size_t len)
{
	memcpy(record, magic, 4);
	hopper_put_be(32, record + 4, VERSION << 16);
	hopper_put_be(32, record + CONTENTS_AT + len, hopper_crc32(record, CONTENTS_AT + len));
	return hopper_setting_write(name, record, FRAMING + len);
}

bool hopper_identity_read(struct hopper_identity *identity)
{
	u8 record[FRAMING + IDENTITY_LEN] = { 0 }, *contents = record + CONTENTS_AT;
	bool found = read_record("hopper/identity", "HOPI", record, IDENTITY_LEN);

	identity->number = hopper_get_be(16, contents);
	memcpy(identity->identifier, contents + 2, sizeof(identity->identifier));
	identity->generation = hopper_get_be(32, contents + 10);
	memcpy(identity->key, contents + 14, sizeof(identity->key));
	hopper_wipe(record, sizeof(record));
	return found;
}

bool hopper_identity_write(const struct hopper_identity *identity)
{
	u8 record[FRAMING + IDENTITY_LEN], *contents = record + CONTENTS_AT;
	bool stored;

	if (!identity) {
		return hopper_setting_write("hopper/identity", NULL, 0);
	}
	hopper_put_be(16, contents, identity->number);
	memcpy(contents + 2, identity->identifier, sizeof(identity->identifier));
	hopper_put_be(32, contents + 10, identity->generation);
	memcpy(contents + 14, identity->key, sizeof(identity->key));
	stored = write_record("hopper/identity", "HOPI", record, IDENTITY_LEN);
	hopper_wipe(record, sizeof(record));
	return stored;
}

/* The installation's number keeps a node and its spare apart. */
static u16 draw_instance(const struct hopper_identity *identity, u16 other_than)
{
	u16 instance;

	hopper_random(&instance, sizeof(instance));
	if (identity) {
		instance = identity->number << RANDOM_BITS | instance >> (16 - RANDOM_BITS);
	}
	return instance ^ (instance == other_than);
}

void hopper_lease_take(struct hopper_lease *lease, const struct hopper_identity *identity)
{
	u8 record[FRAMING + LEASE_LEN] = { 0 }, *contents = record + CONTENTS_AT;
	bool usable = read_record("hopper/lease", "HOPL", record, LEASE_LEN);

	lease->instance = hopper_get_be(16, contents);
	lease->start = hopper_get_be(64, contents + 2);
	if (!usable || lease->start > ~0ull - LEASE_SIZE) {
		usable = false;
		lease->start = 1;
	}
	if (!usable ||
	    (identity && (u16)(lease->instance ^ identity->number << RANDOM_BITS) >> RANDOM_BITS)) {
		lease->instance = draw_instance(identity, lease->instance);
	}
	lease->end = lease->start + LEASE_SIZE;
	hopper_put_be(16, contents, lease->instance);
	hopper_put_be(64, contents + 2, lease->end);
	if (!write_record("hopper/lease", "HOPL", record, LEASE_LEN)) {
		lease->instance = draw_instance(identity, lease->instance);
	}
}
