/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A node's functions say what went wrong on standard error, and return -1. */
#ifndef HOPPER_FAILURE_H
#define HOPPER_FAILURE_H

#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

enum { FAILURE_SIZE = 1024 };

#define fail(...) (failure_tell(0, __VA_ARGS__), -1)
#define fail_errno(...) (failure_tell(errno, __VA_ARGS__), -1)

void failure_tell(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void failure_forget(void);
/* The first failure since then, which is the cause of any others. */
const char *failure_cause(void);
/* For work that is repeated all the time: failures are kept as the cause, and not printed. */
void failure_mute(bool muted);
/* reallocarray() for one more element. It ends the program if there is no memory. */
void *grow(void *array, size_t count, size_t size);

#endif
