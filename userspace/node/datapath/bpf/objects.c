// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/failure.h"
#include "datapath/bpf/kernel.h"
#include "datapath/bpf/objects.h"

enum objects_access objects_access;

const char *objects_find(char path[PATH_MAX], const char *name)
{
	char self[PATH_MAX - 64] = "";
	const char *folder = readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 ? dirname(self) : ".";

	snprintf(path, PATH_MAX, "%s/../bpf/%s", folder, name);
	if (access(path, F_OK))
		snprintf(path, PATH_MAX, "%s/../lib/hopper/%s", folder, name);
	return path;
}

const char *objects_choose(char path[PATH_MAX], const char *stem)
{
	char name[32];

	snprintf(name, sizeof(name), "%s%s.bpf.o", stem, kernel_takes_kfuncs() ? "" : "-portable");
	return objects_find(path, name);
}

static int print_warnings(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

struct bpf_object *objects_open(const char *path, const char *what)
{
	struct bpf_object *object;

	if (access(path, R_OK)) {
		failure_tell(errno, "cannot read the %s object %s", what, path);
		return NULL;
	}
	libbpf_set_print(print_warnings);
	object = bpf_object__open_file(path, NULL);
	if (!object)
		failure_tell(0, "%s is not an %s object", path, what);
	return object;
}

int objects_take_program(const struct bpf_object *object, const char *path, const char *name)
{
	struct bpf_program *program = bpf_object__find_program_by_name(object, name);
	int fd = program ? objects_keep(bpf_program__fd(program)) : -1;

	return fd < 0 ? fail_errno("cannot find %s in %s", name, path) : fd;
}

/* Never 0, which libbpf's options take for no descriptor at all. */
int objects_keep(int fd)
{
	return fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

struct bpf_map_info objects_map_info(int map)
{
	struct bpf_map_info info = {};
	__u32 len = sizeof(info);

	bpf_obj_get_info_by_fd(map, &info, &len);
	return info;
}

struct bpf_prog_info objects_program_info(int program)
{
	struct bpf_prog_info info = {};
	__u32 len = sizeof(info);

	bpf_obj_get_info_by_fd(program, &info, &len);
	return info;
}

/* The verifier has cut out the path that is not in use, so the program itself tells which one is. */
bool objects_calls_kfuncs(int program)
{
	__u32 len = objects_program_info(program).xlated_prog_len, info_len = sizeof(struct bpf_prog_info);
	struct bpf_insn *code = grow(NULL, len / sizeof(*code), sizeof(*code));
	struct bpf_prog_info info = { .xlated_prog_len = len, .xlated_prog_insns = (uintptr_t)code };
	bool found = false;

	if (!bpf_obj_get_info_by_fd(program, &info, &info_len) && info.xlated_prog_insns)
		for (__u32 i = 0; i < len / sizeof(*code); i++)
			found |= code[i].code == (BPF_JMP | BPF_CALL) && code[i].src_reg == BPF_PSEUDO_KFUNC_CALL;
	free(code);
	return found;
}
