/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The BPF endpoint, standing in for the module: module.c hands each call on to these where `by_bpf` is set. */
#ifndef HOPPER_BPF_BACKEND_H
#define HOPPER_BPF_BACKEND_H

#include "datapath/host/module.h"

/* Use it even where the module could be had. */
extern bool bpf_backend_preferred;

/* Fills in `module` and returns true if the endpoint has keys. */
bool bpf_backend_open(struct module *module);
int bpf_backend_load(const struct buffer *bundle, const struct lease *lease, const struct buffer *heads);
int bpf_backend_bypass(u32 seconds);
int bpf_backend_unload(void);

#endif
