/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The whole of a file, or of a program's output. These set errno and say nothing. */
#ifndef HOPPER_CAPTURE_H
#define HOPPER_CAPTURE_H

#include <stddef.h>

/* Each returns null, or bytes that end in a zero and that the caller frees. `len` may be null. */
char *capture_file(const char *path, size_t *len);
/* The program must succeed within ten seconds. `arguments` ends with null. */
char *capture_output(const char *const *arguments, size_t *len);

#endif
