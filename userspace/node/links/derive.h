/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The keyed hash of site links and relays. */
#ifndef HOPPER_DERIVE_H
#define HOPPER_DERIVE_H

#include <sodium.h>

#include "bundle.h"

static inline void derive(u8 *out, size_t out_len, const u8 *key, const char *label, const void *input, size_t len)
{
	crypto_generichash_state state;

	crypto_generichash_init(&state, key, HOPPER_LINK_KEY_LEN, out_len);
	crypto_generichash_update(&state, (const u8 *)label, strlen(label) + 1);
	crypto_generichash_update(&state, input, len);
	crypto_generichash_final(&state, out, out_len);
	sodium_memzero(&state, sizeof(state));
}

#endif
