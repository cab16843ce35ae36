/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Whether a node is protected, by what the kernel shows now. show, the doctor and hopperd all go by this. */
#ifndef HOPPER_SURVEY_H
#define HOPPER_SURVEY_H

#include "base/faults.h"
#include "datapath/node.h"

struct survey {
	struct interface_names protected; /* by the host or the delegate */
	struct faults faults;
};

/* `settings` are those of the bundle in force, or empty if that is not at hand. Close it whether this succeeds or not.
 */
int survey_take(struct survey *survey, const struct node *node, struct hopper_records settings);
void survey_close(struct survey *survey);
/* The same for a command, with the bundle that this state folder has for the node. */
int survey_take_stored(struct survey *survey, const struct node *node, const char *state);

static inline bool survey_is_open(const struct survey *survey)
{
	return fault_opens(fault_gravest(&survey->faults));
}

#endif
