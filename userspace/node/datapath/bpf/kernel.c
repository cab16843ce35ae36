// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/failure.h"
#include "datapath/bpf/kernel.h"

bool kernel_has_btf(void)
{
	return !access("/sys/kernel/btf/vmlinux", R_OK);
}

/* A call that is never reached, as in our objects where the module is missing. */
bool kernel_takes_kfuncs(void)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K },
		{ .code = BPF_JMP | BPF_JEQ | BPF_K, .off = 1 },
		{ .code = BPF_JMP | BPF_CALL, .src_reg = BPF_PSEUDO_KFUNC_CALL },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_XDP, NULL, "Dual MIT/GPL", code, sizeof(code) / sizeof(*code), NULL);

	return program >= 0 && !close(program) && kernel_has_btf();
}

bool kernel_is_real_time(void)
{
	struct utsname names;

	return !uname(&names) && strstr(names.version, "PREEMPT_RT");
}

/* The kernel waits so after any change to a map of maps. membarrier() does not on a single CPU, or with nohz_full. */
int kernel_wait_for_programs(void)
{
	int inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, sizeof(int), sizeof(int), 1, NULL), outer, key = 0,
	    result = 0;
	LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = inner);

	outer = inner < 0 ? inner :
			    bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, NULL, sizeof(int), sizeof(int), 1, &options);
	if (outer < 0 || bpf_map_update_elem(outer, &key, &inner, BPF_ANY))
		result = fail_errno("cannot wait for the packets that use the old keys");
	close(outer);
	close(inner);
	return result;
}
