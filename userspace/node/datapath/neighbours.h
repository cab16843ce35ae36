/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A bundle's neighbours as permanent entries, so that a domain can do without ARP and neighbour discovery. */
#ifndef HOPPER_NEIGHBOURS_H
#define HOPPER_NEIGHBOURS_H

#include "bundle.h"

/* Installs each where its address is on-link, and removes those of earlier bundles. */
int neighbours_sync(struct hopper_records settings);

#endif
