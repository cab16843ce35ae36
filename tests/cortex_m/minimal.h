/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A sensor on a bundle file: IPv4, one suite, one port and the smallest tables. */
#define CONFIG_HOPPER_AES_SHA256 1
#define CONFIG_HOPPER_BUNDLE_ROOM 1024
#define CONFIG_HOPPER_MACS 10
#define CONFIG_HOPPER_SENDERS 1
#define CONFIG_HOPPER_FLOWS_PER_SENDER 2
#define CONFIG_HOPPER_INSTANCES 2
#define CONFIG_HOPPER_REQUESTS 1
#define CONFIG_HOPPER_CACHED_FLOWS 1
