/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A bundle's neighbours as permanent entries, so that a domain can do without ARP and neighbour discovery. */
#ifndef HOPPER_NEIGHBOURS_H
#define HOPPER_NEIGHBOURS_H

#include "bundle.h"
#include "base/faults.h"

/* Installs each where its address is on-link, and removes those of earlier bundles. */
int neighbours_sync(struct hopper_records settings);
/* Changes nothing. An entry that somebody else has made permanent will do. */
int neighbours_survey(struct hopper_records settings, struct faults *faults);

#endif
