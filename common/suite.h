/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The suites, and what an epoch fixes. Code that differs by suite reads this table, or switches over enum hopper_suite
 * with no default, so that the compiler names each place that a new suite has missed.
 */
#ifndef HOPPER_SUITE_H
#define HOPPER_SUITE_H

#include "protocol.h"

/* Its Kconfig option, its number in bundles, its name, the longest MAC, and whether its tag has a seal. */
#define HOPPER_SUITES(X)                             \
	X(AES_SHA256, 1, "aes-sha256", 16, false)    \
	X(SPECK_BLAKE3, 2, "speck-blake3", 8, false) \
	X(SIPHASH_CHACHA20, 3, "siphash-chacha20", 8, true)

#define HOPPER_SUITE_AS_ENUM(option, number, name, longest, sealed) HOPPER_##option = number,
#define HOPPER_SUITE_AS_BUILT(option, number, name, longest, sealed) | HOPPER_HAS(option) << number
#define HOPPER_SUITE_AS_SEALED(option, number, name, longest, sealed) | sealed << number
#define HOPPER_SUITE_AS_NAME(option, number, name, longest, sealed) suite == number ? name:
#define HOPPER_SUITE_AS_LONGEST(option, number, name, longest, sealed) suite == number ? longest:

enum hopper_suite { HOPPER_SUITES(HOPPER_SUITE_AS_ENUM) };

/* A bit for each suite's number. */
enum {
	HOPPER_BUILT_SUITES = 0 HOPPER_SUITES(HOPPER_SUITE_AS_BUILT),
	HOPPER_SEALED_SUITES = HOPPER_BUILT_SUITES & (0 HOPPER_SUITES(HOPPER_SUITE_AS_SEALED)),
};

enum {
	HOPPER_TAG_SEAL_LEN = 16,
	HOPPER_SEAL_KEYS = 2,
	/* A sealed tag starts with the seal, the receiver's free bits and the sender's. */
	HOPPER_SEALED_MACS_AT = HOPPER_TAG_SEAL_LEN + 2,
	HOPPER_SEALED_MAC_BYTES = 108,
};

struct hopper_params {
	u8 suite;
	u8 macs;
	u8 mac_len;
	u8 tag_len;
};

HOPPER_INLINE const char *hopper_suite_name(u8 suite)
{
	return HOPPER_SUITES(HOPPER_SUITE_AS_NAME) "unknown";
}

HOPPER_INLINE bool hopper_is_built(u8 suite)
{
	return suite < 8 && HOPPER_BUILT_SUITES >> suite & 1;
}

/* For the suite of a parsed bundle. It is a constant in a build with suites of only one kind. */
HOPPER_INLINE bool hopper_is_sealed(u8 suite)
{
	return HOPPER_SEALED_SUITES == HOPPER_BUILT_SUITES || HOPPER_SEALED_SUITES >> (suite & 7) & 1;
}

/* How many keys follow those of the MACs, wherever a sender or a receiver holds keys. */
HOPPER_INLINE u32 hopper_seal_keys(const struct hopper_params *params)
{
	return hopper_is_sealed(params->suite) ? HOPPER_SEAL_KEYS : 0;
}

HOPPER_INLINE u32 hopper_key_count(const struct hopper_params *params)
{
	return params->macs + hopper_seal_keys(params);
}

/* Where the MACs start in the tag. */
HOPPER_INLINE u32 hopper_macs_at(const struct hopper_params *params)
{
	return hopper_is_sealed(params->suite) ? HOPPER_SEALED_MACS_AT : 0;
}

/* Checks the other fields, for a suite that is built, and fills in the tag's length. */
HOPPER_INLINE bool hopper_complete_params(struct hopper_params *params)
{
	u32 suite = params->suite, used = params->macs * params->mac_len;
	u32 longest = HOPPER_SUITES(HOPPER_SUITE_AS_LONGEST) 0;

	params->tag_len = (hopper_macs_at(params) + used + 3) & ~3u;
	return hopper_key_count(params) <= HOPPER_MAX_MACS && params->mac_len <= longest && used >= HOPPER_MIN_TAG &&
	       used <= (hopper_is_sealed(suite) ? HOPPER_SEALED_MAC_BYTES : HOPPER_MAX_TAG);
}

#endif
