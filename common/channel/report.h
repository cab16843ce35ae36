/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a node reports to the controller, and the records that carry it, as docs/channel.md gives them. */
#ifndef HOPPER_REPORT_H
#define HOPPER_REPORT_H

#include "bundle.h"
#include "channel.h"

/* Where the records begin in the message. */
enum { HOPPER_RECORDS_AT = 9 };
enum { HOPPER_BATCH_DROPS = 8, HOPPER_MAX_PROBLEM = 200 };
/* In place of a drop's verdict: the node has put back something of its own that was changed on that interface. */
enum { HOPPER_REPAIRED = 127 };

/* What a node has room for. A field is 0 where it has no such limit. */
struct hopper_room {
	u32 storage; /* bytes of a bundle that it can store */
	u32 memory; /* firmware's bytes for a bundle, and for 8 more with each flow record */
	u32 entries; /* in the BPF endpoint's table of keys */
	u16 senders;
	u16 flows_per_sender;
	u8 macs;
};

/* Of a node that sleeps, or that `asks` whether it is current. */
struct hopper_waking {
	u64 outline; /* see refill.h */
	u32 sleeps; /* seconds, as its bundle says */
	u16 awake_seconds; /* for which it goes on listening once it is current */
	bool asks;
};

/* What a node says of itself. Each pointer may be null. */
struct hopper_report {
	const struct hopper_summary *summary;
	const u64 *counters; /* by verdict */
	const char *problem; /* gives way to a refused bundle's, or to a key that could not be stored */
	const u8 *note;
	size_t note_len;
	bool on_trial;
	bool bypassed;
	bool by_bpf;
	const u64 *would_drop; /* like `counters` */
	/* The client fills in those of this build, and the node may take some away. */
	struct hopper_abilities abilities;
	bool is_open; /* frames can get past the checks, and `problem` says where */
	struct hopper_room room;
	struct hopper_waking waking;
};

struct hopper_reported_drop {
	struct hopper_flow flow;
	u32 count;
	u8 verdict;
	char interface[16];
};

struct hopper_drop_batch {
	u32 number;
	u32 count;
	struct hopper_reported_drop drops[HOPPER_BATCH_DROPS];
};

/*
 * Writes the records into a message with room for HOPPER_MAX_MESSAGE bytes, and returns its length. The message carries
 * the batch, which may be empty, or the note if `batch` is null.
 */
size_t hopper_report_write(u8 *message, const struct hopper_report *report, const struct hopper_drop_batch *batch,
			   bool takes_polls);

#endif
