// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include "base/tc.h"
#include "links/gate.h"

int gate_allow_only(u32 ifindex, u16 first, u16 second)
{
	const struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ethhdr, h_proto)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
		BPF_STMT(BPF_RET | BPF_K, TC_ACT_OK),
	};

	tc_remove_qdisc(ifindex);
	return tc_put_code(ifindex, INGRESS, TC_GATE_HANDLE, code, sizeof(code)) ?:
		       tc_put_code(ifindex, EGRESS, TC_GATE_HANDLE, code, sizeof(code));
}

static bool comes_first(u32 ifindex, enum direction direction)
{
	struct tc_list list;

	if (tc_read(ifindex, direction, &list))
		return false;
	for (const struct tc_entry *entry = list.all; entry < list.all + list.count; entry++)
		if (!entry->by_tcx && entry->handle != TC_ENDPOINT_HANDLE)
			return entry->handle == TC_GATE_HANDLE;
	return false;
}

bool gate_is_in_place(u32 ifindex)
{
	return comes_first(ifindex, INGRESS) && comes_first(ifindex, EGRESS);
}

int gate_block(u32 ifindex)
{
	const struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT);

	return tc_put_code(ifindex, INGRESS, TC_GATE_HANDLE, &drop, sizeof(drop));
}

void gate_unblock(u32 ifindex)
{
	tc_remove_filter(ifindex, INGRESS, TC_GATE_HANDLE);
}
