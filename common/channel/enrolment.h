/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The reader of enrolments; docs/formats.md has the layout. */
#ifndef HOPPER_ENROLMENT_H
#define HOPPER_ENROLMENT_H

#include "channel.h"

struct hopper_enrolment {
	struct hopper_identity identity;
	const u8 *bundle; /* within the caller's bytes, and not checked yet */
	size_t bundle_len;
};

bool hopper_is_enrolment(const u8 *bytes, size_t len);
/* The length that a bundle or an enrolment gives itself in its first 64 bytes, or 0 if they are neither's. */
size_t hopper_file_len(const u8 *bytes);
/* Returns null, or what is wrong. */
const char *hopper_enrolment_parse(struct hopper_enrolment *enrolment, const u8 *bytes, size_t len);

#endif
