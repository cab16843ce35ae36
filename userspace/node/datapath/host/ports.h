/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Keeping the endpoint's programs on the interfaces that need them, and seeing whether they are there. */
#ifndef HOPPER_PORTS_H
#define HOPPER_PORTS_H

#include "base/faults.h"
#include "datapath/host/host.h"

/* Attaches what is missing. Only with `release` does it give up ports that the settings no longer ask for. */
int ports_sync(struct hopper_records settings, bool release);
/* Changes nothing. `protected` gets the ports whose programs are in place. */
int ports_survey(struct hopper_records settings, struct interface_names *protected, struct faults *faults);
void ports_release_all(void);

#endif
