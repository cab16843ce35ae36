/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_CRYPTO_H
#define HOPPER_CRYPTO_H

#include <linux/uio.h>

#include "tag.h"

int hopper_crypto_init(void);
void hopper_crypto_exit(void);
const char *hopper_crypto_drivers(void);

/* H(header ‖ pieces), with at least one piece. */
int hopper_digest(u8 suite, const u8 *header, const struct kvec *pieces, u32 count, struct hopper_input *digest);

int hopper_kfunc_init(void);

#endif
