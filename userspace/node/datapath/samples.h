/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The reader of drop samples, the module's and those of every CPU in XDP. It changes nothing in the kernel. */
#ifndef HOPPER_SAMPLES_H
#define HOPPER_SAMPLES_H

#include "datapath/node.h"

/* The last copy of each source's tables. All zeros is a reader that has seen nothing. */
struct samples {
	struct sample_source *sources;
	u32 count;
};

/* `drop->count` is how many packets are new. The verdict may have HOPPER_WOULD_DROP. */
typedef void sample_taker(void *into, const struct hopper_drop *drop);

/* Hands what is new since the last call to `take`. With a null `take`, it only catches up. */
int samples_read(struct samples *samples, const struct node *node, sample_taker *take, void *into);

#endif
