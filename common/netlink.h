/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The module's generic netlink family. Each command acts on the caller's network namespace and needs CAP_NET_ADMIN. */
#ifndef HOPPER_NETLINK_H
#define HOPPER_NETLINK_H

#include "protocol.h"

#define HOPPER_GENL_NAME "hopper"
#define HOPPER_GENL_VERSION 1

enum hopper_command {
	/*
	 * Replaces the keys, all or nothing: BUNDLE, and optionally HEAD and FORCE. INSTANCE, LEASE_START and LEASE_END
	 * come together and are required the first time. A later lease starts no lower than the last one ended.
	 */
	HOPPER_CMD_LOAD = 1,
	/* Answers with everything from INSTANCE to ENCRYPTED, or with ENODATA where no keys are loaded. */
	HOPPER_CMD_GET,
	/* A dump of HEAD. */
	HOPPER_CMD_HEADS,
	HOPPER_CMD_UNLOAD,
	/* Lets everything through for BYPASS seconds from now; 0 ends that. */
	HOPPER_CMD_BYPASS,
	/* A dump of FLOW_COUNTER, with METER in each message. It ends with EAGAIN if the mark changes meanwhile. */
	HOPPER_CMD_FLOW_COUNTERS,
};

enum { HOPPER_MAX_BYPASS = 7 * 24 * 3600 };

enum hopper_attribute {
	HOPPER_A_PAD = 1,
	HOPPER_A_BUNDLE, /* bytes; repeated, and joined in order */
	HOPPER_A_HEAD, /* struct hopper_stored_head; repeated */
	HOPPER_A_FORCE, /* flag: take a foreign or older bundle */
	HOPPER_A_LEASE_START, /* u64: the first sequence number that may be used */
	HOPPER_A_INSTANCE, /* u16 */
	HOPPER_A_LEASE_END, /* u64: the first that may not */
	HOPPER_A_SEQUENCE, /* u64: the highest that any flow will use next */
	HOPPER_A_DOMAIN_ID, /* 16 bytes */
	HOPPER_A_DOMAIN, /* string */
	HOPPER_A_NODE, /* string */
	HOPPER_A_SERIAL, /* u64 */
	HOPPER_A_MTU, /* u32 */
	HOPPER_A_RATES, /* struct hopper_legacy, which may grow at its end */
	HOPPER_A_EPOCH, /* struct hopper_epoch_summary, which may grow at its end; repeated */
	HOPPER_A_ADDRESS, /* struct hopper_address; repeated */
	HOPPER_A_COUNTERS, /* u64 for each enum hopper_verdict */
	HOPPER_A_DRIVERS, /* string: the kernel's implementations of SHA-256 and AES */
	HOPPER_A_CONTROL_EPOCH, /* as EPOCH */
	HOPPER_A_CONTROLLERS, /* struct hopper_controllers */
	HOPPER_A_DROPS, /* struct hopper_drops */
	HOPPER_A_SPARED, /* like COUNTERS, for what the stage or a bypass let through */
	HOPPER_A_STAGES, /* two bytes, as in a bundle */
	HOPPER_A_BYPASS, /* u32: seconds left */
	HOPPER_A_UNREADY, /* u32: how many receivers cannot read tags yet */
	HOPPER_A_ABILITIES, /* struct hopper_abilities */
	HOPPER_A_ENCRYPTED, /* u32: how many of the flows that it sends on are encrypted, in both epochs */
	HOPPER_A_METER, /* struct hopper_meter */
	HOPPER_A_FLOW_COUNTER, /* struct hopper_counter; repeated */
	HOPPER_A_COUNT,
};

/* The head of one replay window, big-endian, as it is also stored on disk. */
struct hopper_stored_head {
	struct hopper_flow flow;
	u8 epoch[4];
	u8 instance[2];
	u8 zero[2];
	u8 sequence[8];
};

#endif
