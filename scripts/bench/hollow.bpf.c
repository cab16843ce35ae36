// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The verifier's tuned path with kfuncs that do nothing, to time the rest of it. Every MAC is then zero. */
#define tuned() true
#define HOPPER_KFUNC

#include "hopper.bpf.c"

/* The empty asm keeps the compiler from dropping the calls or their arguments. */
__noinline int hopper_xdp_digest(struct xdp_md *context, u32 suite, const struct hopper_span_v1 *span,
				 struct hopper_input *digest)
{
	int result = 0;

	asm volatile("" : "+r"(result) : "r"(context), "r"(suite), "r"(span), "r"(digest) : "memory");
	return result;
}

__noinline int hopper_xdp_cbc(u32 suite, const struct hopper_keys *keys, u32 count, const struct hopper_input *input,
			      struct hopper_keys *out)
{
	asm volatile("" : : "r"(suite), "r"(keys), "r"(count), "r"(input), "r"(out) : "memory");
	return 0;
}
