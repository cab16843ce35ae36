/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What both BPF objects start from. */
#ifndef HOPPER_BASE_H
#define HOPPER_BASE_H

#define HOPPER_PRF_LINKAGE HOPPER_INLINE

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "rounds.h"

#include "blake3.h"
#include "kfunc.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the crypto in BPF reads words as little-endian");

enum { CHUNK_LEN = HOPPER_BLAKE3_CHUNK_BLOCKS * HOPPER_BLOCK_LEN };

/*
 * A kernel without BTF cannot tell that a global function's argument is the context. It verifies a static one anew for
 * each way that leads to it, so the callers of these keep little in variables.
 */
#ifdef HOPPER_PORTABLE
#define TAKES_CONTEXT static __noinline
#else
#define TAKES_CONTEXT HOPPER_OUTLINE
#endif

HOPPER_INLINE void *only_value(void *map)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

/* Has what follows read memory anew, so that the verifier finds all the ways that lead here alike. */
#define forget_values() asm volatile("" : : : "memory")

/* min(), in a form that the compiler cannot rearrange until the verifier loses the bound. */
#define at_most(value, limit)                                                              \
	({                                                                                 \
		u64 bounded = (value);                                                     \
		asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(bounded) : "i"(limit)); \
		bounded;                                                                   \
	})

/* For a length that is not 0, which kernel 6.1 does not learn from a test for 0. */
#define from_one_to(value, limit) (at_most((value) - 1, (limit) - 1) + 1)

#endif
