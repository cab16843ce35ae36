/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Drops, gathered into batches for the controller and syslog, at a pace that no flood can raise. */
#ifndef HOPPER_ALARMS_H
#define HOPPER_ALARMS_H

#include "channel/client.h"
#include "datapath/samples.h"

enum { BACKLOG_LEN = 64, ALARM_KINDS = 2 };

/* What one listener has not been told yet. */
struct backlog {
	struct hopper_drop drops[BACKLOG_LEN];
	u32 count;
	u64 raised[ALARM_KINDS]; /* bad seals and bad tags, by the counters, which miss none */
	u64 quiet_until;
};

/* All zeros to begin with. */
struct alarms {
	struct samples samples;
	bool started;
	bool bypassed;
	bool by_bpf;
	struct hopper_abilities abilities;
	bool mode_changed; /* one of those three, and the controller has not been told */
	u64 counters[HOPPER_VERDICT_COUNT]; /* the kernel's and our own */
	u64 would_drop[HOPPER_VERDICT_COUNT];
	u64 own[HOPPER_VERDICT_COUNT];
	u64 repairs;
	struct backlog for_controller;
	struct backlog for_syslog;
};

/* Reads the samples, counters and bypass. What the first call finds is old, and raises no alarm. */
void alarms_collect(struct alarms *alarms);
/* For a control packet that hopperd itself has dropped. */
void alarms_add(struct alarms *alarms, const struct hopper_flow *flow, enum hopper_verdict verdict, u32 ifindex);
void alarms_add_repair(struct alarms *alarms, u32 ifindex);
/* Tells whoever is due. `client` is null on a node that is not enrolled. */
void alarms_tell(struct alarms *alarms, struct hopper_client *client, u64 now);

#endif
