/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_AESNI_H
#define HOPPER_AESNI_H

#include "platform.h"

/* hopper_cbc() for AES, on `len` of 32 padded bytes. Needs AES-NI, SSSE3 and the FPU. */
void hopper_aesni_cbc(const u8 *keys, u32 count, const u8 *input, u32 len, u8 *out);

#endif
