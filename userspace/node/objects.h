/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The files of BPF code that come with this program. */
#ifndef HOPPER_OBJECTS_H
#define HOPPER_OBJECTS_H

#include <limits.h>

/* Where `make` leaves the file, or else where `make install` does. */
const char *objects_find(char path[PATH_MAX], const char *name);
/* Opens it, and has libbpf print only its warnings. Null if that fails. */
struct bpf_object *objects_open(const char *path, const char *what);

#endif
