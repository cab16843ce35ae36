/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The BPF endpoint, standing in for the module: module.c hands each call on to these where `by_bpf` is set. */
#ifndef HOPPER_STAND_IN_H
#define HOPPER_STAND_IN_H

#include "module.h"

/* Use it even where the module could be had. */
extern bool stand_in_preferred;

/* Fills in `module` and returns true if the endpoint has keys. */
bool stand_in_open(struct module *module);
int stand_in_load(const struct buffer *bundle, const struct lease *lease, const struct buffer *heads);
int stand_in_bypass(u32 seconds);
int stand_in_unload(void);

#endif
