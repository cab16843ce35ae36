/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which interfaces have the verifier. Programs are attached over netlink, and so outlive hopperd. */
#ifndef HOPPER_ATTACH_H
#define HOPPER_ATTACH_H

#include "base/faults.h"
#include "base/interfaces.h"
#include "base/store.h"
#include "datapath/forwarder/modes.h"

enum program { PROGRAM_PLAIN, PROGRAM_FRAGS, PROGRAMS };

struct asked_port {
	u32 index;
	struct card card;
};

struct attachments {
	int programs[PROGRAMS];
	u32 ids[PROGRAMS]; /* 0 until the object is loaded */
	struct asked_port *ours; /* those that the bundle has asked for; one that was attached by hand stays so */
	u32 count;
	char problem[FAILURE_SIZE]; /* the first thing that could not be done, or empty */
};

/* Puts these programs in place of earlier ones of HOPPER's, each at one instant. Needs CAP_SYS_ADMIN. */
int attach_upgrade(const struct attachments *attachments);
/* Attaches where the settings ask for it, and detaches where they no longer do. */
void attach_sync(struct attachments *attachments, const struct wishes *wishes, const struct hopper_summary *summary,
		 struct hopper_records settings);
/* Changes nothing. With empty `settings`, it asks only that some interface has the verifier. */
void attach_survey(const struct links *links, struct hopper_records settings, struct faults *faults);

#endif
