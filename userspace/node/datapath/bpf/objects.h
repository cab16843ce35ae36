/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The files of BPF code that come with this program, and descriptors of what they load. */
#ifndef HOPPER_OBJECTS_H
#define HOPPER_OBJECTS_H

#include <limits.h>
#include <linux/bpf.h>
#include <stdbool.h>

/* How this process reaches the maps, which depends on its capabilities. */
extern enum objects_access {
	ACCESS_BY_ID,
	ACCESS_UPGRADING, /* it is about to replace them, so it fills none, and ignores those of other versions */
	ACCESS_BY_PIN, /* without CAP_SYS_ADMIN: pins, and what xdp_remember() found */
	ACCESS_NONE,
} objects_access;

/* Where `make` leaves the file, or else where `make install` does. */
const char *objects_find(char path[PATH_MAX], const char *name);
/* The file of "hopper" or "endpoint": the one that can use the module, or the portable one if that would not load. */
const char *objects_choose(char path[PATH_MAX], const char *stem);
/* Opens it, and has libbpf print only its warnings. Null if that fails. */
struct bpf_object *objects_open(const char *path, const char *what);
/* A descriptor that outlives the loaded object. */
int objects_take_program(const struct bpf_object *object, const char *path, const char *name);

/* A copy of the descriptor that no program started from here inherits. On failure it only sets errno. */
int objects_keep(int fd);
/* All zeros if that fails. */
struct bpf_map_info objects_map_info(int map);
struct bpf_prog_info objects_program_info(int program);
bool objects_calls_kfuncs(int program);

#endif
