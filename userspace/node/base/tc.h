/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An interface's two hooks for traffic control. Programs attached by tcx (Linux 6.6) run first, and then the filters of
 * the clsact qdisc. Functions set errno and say nothing.
 */
#ifndef HOPPER_TC_H
#define HOPPER_TC_H

#include <linux/filter.h>

#include "platform.h"

enum direction { INGRESS, EGRESS };

/* Our filters have the first priority, and these handles. */
enum { TC_ENDPOINT_HANDLE = 0x484f, TC_GATE_HANDLE = 0x6a7e, TC_LIST_LEN = 96 };

struct tc_entry {
	u32 program_id;
	u32 handle;
	bool by_tcx;
	u16 code_len; /* the instructions of a classic filter */
};

/* What runs before any filter of the second priority, in that order. */
struct tc_list {
	struct tc_entry all[TC_LIST_LEN];
	u32 count;
	bool has_tcx; /* the kernel has */
	bool is_taken; /* the first priority is, by a kind of filter beside which ours cannot go */
};

int tc_read(u32 ifindex, enum direction direction, struct tc_list *list);
/* Such a qdisc takes the place of clsact, and has one hook where that has two. */
bool tc_has_ingress_qdisc(u32 ifindex);
int tc_remove_qdisc(u32 ifindex);

/* A new filter runs before the others of its priority. One with the same handle is replaced at one instant. */
int tc_put_program(u32 ifindex, enum direction direction, u32 handle, int program);
int tc_put_code(u32 ifindex, enum direction direction, u32 handle, const struct sock_filter *code, size_t size);
/* A handle of 0 stands for every filter of the first priority. */
int tc_remove_filter(u32 ifindex, enum direction direction, u32 handle);

/* It goes first, or in the place of `old` unless that is -1. */
int tcx_attach(u32 ifindex, enum direction direction, int program, int old);
int tcx_detach(u32 ifindex, enum direction direction, int program);

#endif
