/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What common/ reads in place of the Linux build's options. The compiler has Kconfig's already. */
#ifndef HOPPER_CONFIG_H
#define HOPPER_CONFIG_H

/* 64 sequence numbers, and the word that is being refilled. */
#define HOPPER_WINDOW_WORDS 2
#define HOPPER_ALLOWANCE_BITS 1
#define HOPPER_MOST_MACS CONFIG_HOPPER_MACS

#ifdef CONFIG_HOPPER_BUNDLES_IN_CCM
#define HOPPER_BUNDLES_PLACE __attribute__((section(".ccm_bss.hopper")))
#else
#define HOPPER_BUNDLES_PLACE
#endif

#endif
