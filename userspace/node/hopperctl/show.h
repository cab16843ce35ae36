/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_SHOW_H
#define HOPPER_SHOW_H

#include <stdbool.h>

/* Prints what is in force, and never a key or which root keys are held. */
int show(const char *state, bool json);

#endif
