/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_CRYPTO_H
#define HOPPER_CRYPTO_H

#include "message.h"

int hopper_crypto_init(void);
void hopper_crypto_exit(void);
const char *hopper_crypto_drivers(void);

int hopper_kfunc_init(void);

#endif
