// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The verifier, held to its portable path on a machine that has the module. */
#define tuned() false

#include "hopper.bpf.c"
