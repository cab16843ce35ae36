/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Opening an attached program by its number, to tell ours from others. That takes CAP_SYS_ADMIN, so hopperd leaves it
 * to a child process that does nothing else, and hands out only programs with our names.
 */
#ifndef HOPPER_FINDER_H
#define HOPPER_FINDER_H

#include "platform.h"

/* Starts that process. Call it before there is any key to inherit. */
int finder_start(void);
void finder_stop(void);
/* A descriptor, or -1 with errno set: to ENOENT if the program is gone, or is not one of ours. */
int finder_open(u32 id);

#endif
