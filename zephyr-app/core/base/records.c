/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "records.h"
#include "bundle.h"

enum { VERSION = 1, CONTENTS_AT = 8, FRAMING = CONTENTS_AT + HOPPER_CHECKSUM_LEN };
enum { LEASE_LEN = 10, IDENTITY_LEN = 14 + HOPPER_SECRET_LEN, RANDOM_BITS = 10 };

/* At 20,000 packets a second half of one lasts for 13 years. An instance has over 500,000. */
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

static bool read_keys(const char *name, const char *magic, void *keys, size_t len)
{
	u8 record[FRAMING + sizeof(struct hopper_key_pair)];
	bool found = read_record(name, magic, record, len);

	if (found) {
		memcpy(keys, record + CONTENTS_AT, len);
	}
	hopper_wipe(record, sizeof(record));
	return found;
}

static bool write_keys(const char *name, const char *magic, const void *keys, size_t len)
{
	u8 record[FRAMING + sizeof(struct hopper_key_pair)];
	bool stored;

	memcpy(record + CONTENTS_AT, keys, len);
	stored = write_record(name, magic, record, len);
	hopper_wipe(record, sizeof(record));
	return stored;
}

bool hopper_key_pair_read(struct hopper_key_pair *pair)
{
	return read_keys("hopper/pair", "HOPP", pair, sizeof(*pair));
}

bool hopper_key_pair_write(const struct hopper_key_pair *pair)
{
	return write_keys("hopper/pair", "HOPP", pair, sizeof(*pair));
}

bool hopper_controller_key_read(u8 *point)
{
	return read_keys("hopper/controller", "HOPO", point, HOPPER_POINT_LEN);
}

bool hopper_controller_key_write(const u8 *point)
{
	return write_keys("hopper/controller", "HOPO", point, HOPPER_POINT_LEN);
}

/*
 * The installation's number keeps a node and its spare apart. The random start keeps apart two
 * that draw the same instance, whose numbers are nonces under the same keys.
 */
static void draw_instance(struct hopper_lease *lease, const struct hopper_identity *identity)
{
	u8 drawn[2 + 8];
	u16 instance;

	hopper_random(drawn, sizeof(drawn));
	instance = hopper_get_be(16, drawn);
	if (identity) {
		instance = identity->number << RANDOM_BITS | instance >> (16 - RANDOM_BITS);
	}
	lease->instance = instance ^ (instance == lease->instance);
	lease->start = (hopper_get_be(64, drawn + 2) >> 1 & -LEASE_SIZE) ?: 1;
}

void hopper_lease_take(struct hopper_lease *lease, const struct hopper_identity *identity)
{
	u8 record[FRAMING + LEASE_LEN] = { 0 }, *contents = record + CONTENTS_AT;
	bool stored = read_record("hopper/lease", "HOPL", record, LEASE_LEN);
	u64 skipped;

	lease->instance = hopper_get_be(16, contents);
	lease->start = hopper_get_be(64, contents + 2);
	if (!stored || lease->start > ~0ull - LEASE_SIZE ||
	    (identity && (u16)(lease->instance ^ identity->number << RANDOM_BITS) >> RANDOM_BITS)) {
		draw_instance(lease, identity);
	}
	hopper_put_be(16, contents, lease->instance);
	hopper_put_be(64, contents + 2, lease->start + LEASE_SIZE);
	if (!write_record("hopper/lease", "HOPL", record, LEASE_LEN)) {
		draw_instance(lease, identity);
	}
	lease->end = lease->start + LEASE_SIZE;
	/* Flash gets cloned, and two copies of one lease must not use the same numbers. */
	hopper_random(&skipped, sizeof(skipped));
	lease->start += skipped % (LEASE_SIZE / 2);
}
