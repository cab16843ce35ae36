/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Making a bundle whole: its `keep` records stand for data epochs of the bundle in force. */
#ifndef HOPPER_KEEP_H
#define HOPPER_KEEP_H

#include "bundle.h"

/*
 * Puts the epochs of `old` in place of the `keep` records, in a buffer of `room` bytes, and mends the length and the
 * checksum. `old` is null where no bundle is in force, and lends nothing to another node or domain. Returns null, or
 * what is wrong. Either way the buffer then holds `*len` bytes, which are yet to be parsed. It takes a refill too.
 */
const char *hopper_bundle_resolve(u8 *bytes, size_t *len, size_t room, const struct hopper_bundle *old);

#endif
