/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The veth pair through which an endpoint's packets pass to be tagged. */
#ifndef HOPPER_VETH_H
#define HOPPER_VETH_H

#include "base/interfaces.h"

#define VETH_IN "hopper0"
#define VETH_OUT "hopper1"

/* What is wrong with the pair whose ends had these indices, as the end of a sentence, or null. */
const char *veth_flaw(const struct links *links, u32 in, u32 out);
/* Creates or mends it, and updates the indices. */
int veth_prepare(const struct links *links, u32 *in, u32 *out);
void veth_remove(u32 end);

#endif
