// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "enrolment.h"
#include "bundle.h"

enum { VERSION = 1, NUMBER_AT = 6, IDENTIFIER_AT = 8, KEY_AT = 16, BUNDLE_AT = 48 };

bool hopper_is_enrolment(const u8 *bytes, size_t len)
{
	return len >= 4 && !memcmp(bytes, "HOPE", 4);
}

size_t hopper_file_len(const u8 *bytes)
{
	if (hopper_is_enrolment(bytes, BUNDLE_AT))
		return BUNDLE_AT + hopper_get_be(32, bytes + BUNDLE_AT + 8) + HOPPER_CHECKSUM_LEN;
	return memcmp(bytes, "HOPB", 4) ? 0 : hopper_get_be(32, bytes + 8);
}

const char *hopper_enrolment_parse(struct hopper_enrolment *enrolment, const u8 *bytes, size_t len)
{
	struct hopper_identity *identity = &enrolment->identity;

	memset(enrolment, 0, sizeof(*enrolment));
	if (!hopper_is_enrolment(bytes, len))
		return "not a HOPPER enrolment";
	if (len < BUNDLE_AT + HOPPER_CHECKSUM_LEN)
		return "damaged: it is cut short";
	len -= HOPPER_CHECKSUM_LEN;
	if (hopper_crc32(bytes, len) != hopper_get_be(32, bytes + len))
		return "damaged: the checksum is wrong";
	if (hopper_get_be(16, bytes + 4) != VERSION)
		return "it has a format that this version does not know";
	identity->number = hopper_get_be(16, bytes + NUMBER_AT);
	memcpy(identity->identifier, bytes + IDENTIFIER_AT, sizeof(identity->identifier));
	memcpy(identity->key, bytes + KEY_AT, sizeof(identity->key));
	enrolment->bundle = bytes + BUNDLE_AT;
	enrolment->bundle_len = len - BUNDLE_AT;
	return NULL;
}
