/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Differences between kernel versions. */
#ifndef HOPPER_COMPAT_H
#define HOPPER_COMPAT_H

#include <crypto/chacha.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 10)
#include <net/gso.h>
#endif

#ifndef __bpf_kfunc
#define __bpf_kfunc __used noinline
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 16, 0)
typedef u32 hopper_chacha_state[CHACHA_STATE_WORDS];
#else
typedef struct chacha_state hopper_chacha_state[1];
#endif

#ifndef BTF_KFUNCS_START
#define BTF_KFUNCS_START BTF_SET8_START
#define BTF_KFUNCS_END BTF_SET8_END
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
#define HOPPER_IMPORT_CIPHERS() MODULE_IMPORT_NS(CRYPTO_INTERNAL)
#else
#define HOPPER_IMPORT_CIPHERS() MODULE_IMPORT_NS("CRYPTO_INTERNAL")
#endif

#endif
