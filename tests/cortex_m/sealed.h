/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* As minimal.h, but with only siphash-chacha20. */
#include "minimal.h"
#undef CONFIG_HOPPER_AES_SHA256
#define CONFIG_HOPPER_SIPHASH_CHACHA20 1
