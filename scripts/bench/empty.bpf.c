// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

SEC("xdp")
int empty(void)
{
	return XDP_PASS;
}
