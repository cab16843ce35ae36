/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the kernel shows to be amiss with a node, and the repairs that this process has made. */
#ifndef HOPPER_FAULTS_H
#define HOPPER_FAULTS_H

#include "platform.h"

/* The gravest first. */
enum fault_kind {
	FAULT_OPEN, /* frames get past the checks on an interface that is there */
	FAULT_UNPLACED, /* the interface that is to be protected is not there, or not yet */
	FAULT_CUT, /* permitted traffic is lost */
	FAULT_UNADDRESSED, /* the host is protected, but has none of its addresses, or not yet */
};

struct fault {
	enum fault_kind kind;
	char text[200];
	char fix[200]; /* a command or advice, or empty */
};

/* All zeros is none. The caller frees `all`. */
struct faults {
	struct fault *all;
	u32 count;
};

#define START_DAEMON "systemctl enable --now hopperd"

/* `fix` may be null. */
void fault_add(struct faults *faults, enum fault_kind kind, const char *fix, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
/* Null if there is none. */
const struct fault *fault_gravest(const struct faults *faults);

static inline bool fault_opens(const struct fault *fault)
{
	return fault && fault->kind < FAULT_CUT;
}

/* Logs that something of ours, which another program had changed, is back in place. */
void repair_tell(u32 ifindex, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Hears of each repair, unless it is null. */
extern void (*repair_listener)(u32 ifindex);
/* Writes to syslog, and to standard error. */
void alarm_log(const char *line);

#endif
