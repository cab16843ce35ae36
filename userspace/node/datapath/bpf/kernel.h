/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How the running kernel runs BPF programs. */
#ifndef HOPPER_BPF_KERNEL_H
#define HOPPER_BPF_KERNEL_H

#include <stdbool.h>

bool kernel_has_btf(void);
/* That takes BTF, and a JIT which is on and can call them. */
bool kernel_takes_kfuncs(void);
/* Whether one program can interrupt another on its CPU. */
bool kernel_is_real_time(void);
/* Returns once every program that was running has ended. */
int kernel_wait_for_programs(void);

#endif
