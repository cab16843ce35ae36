// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include "base/tc.h"
#include "links/gate.h"

enum { VLAN_TAG_LEN = 4 };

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

/* False if ours is not there, or another program's filter comes before it. */
static bool find_first(u32 ifindex, enum direction direction, struct tc_entry *found)
{
	struct tc_list list;

	if (tc_read(ifindex, direction, &list))
		return false;
	for (const struct tc_entry *entry = list.all; entry < list.all + list.count; entry++) {
		*found = *entry;
		if (!entry->by_tcx && entry->handle != TC_ENDPOINT_HANDLE)
			return entry->handle == TC_GATE_HANDLE;
	}
	return false;
}

bool gate_is_in_place(u32 ifindex)
{
	struct tc_entry entry;

	return find_first(ifindex, INGRESS, &entry) && find_first(ifindex, EGRESS, &entry);
}

int gate_block(u32 ifindex)
{
	const struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT);

	return tc_put_code(ifindex, INGRESS, TC_GATE_HANDLE, &drop, sizeof(drop));
}

bool gate_blocks(u32 ifindex)
{
	struct tc_entry entry;

	return find_first(ifindex, INGRESS, &entry) && entry.code_len == 1;
}

/* At this hook the outermost tag is always off the frame, whoever took it. So two that are left make three. */
static const struct sock_filter vlan_limit[] = {
	BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ethhdr, h_proto)),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_8021Q, 1, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_8021AD, 0, 6),
	/* A load beyond the frame's end would return TC_ACT_OK, and skip the filters that follow. */
	BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
	BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ETH_HLEN + VLAN_TAG_LEN, 0, 3),
	BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ethhdr, h_proto) + VLAN_TAG_LEN),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_8021Q, 1, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_8021AD, 0, 1),
	BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
	BPF_STMT(BPF_RET | BPF_K, TC_ACT_UNSPEC),
};

/* Our filters share a handle, so that one replaces another at one instant. Their lengths tell them apart. */
static bool is_vlan_limit(const struct tc_entry *entry)
{
	return entry->handle == TC_GATE_HANDLE && entry->code_len == sizeof(vlan_limit) / sizeof(*vlan_limit);
}

static bool has_vlan_limit(u32 ifindex)
{
	struct tc_list list;

	if (tc_read(ifindex, INGRESS, &list))
		return false;
	for (u32 i = 0; i < list.count; i++)
		if (is_vlan_limit(&list.all[i]))
			return true;
	return false;
}

void gate_unblock(u32 ifindex)
{
	if (!has_vlan_limit(ifindex))
		tc_remove_filter(ifindex, INGRESS, TC_GATE_HANDLE);
}

bool gate_limits_vlans(u32 ifindex)
{
	struct tc_entry entry;

	return find_first(ifindex, INGRESS, &entry) && is_vlan_limit(&entry);
}

int gate_limit_vlans(u32 ifindex)
{
	if (gate_limits_vlans(ifindex))
		return 0;
	/* Only a new filter goes to the front. */
	gate_unlimit_vlans(ifindex);
	return tc_put_code(ifindex, INGRESS, TC_GATE_HANDLE, vlan_limit, sizeof(vlan_limit));
}

void gate_unlimit_vlans(u32 ifindex)
{
	if (has_vlan_limit(ifindex))
		tc_remove_filter(ifindex, INGRESS, TC_GATE_HANDLE);
}

bool gate_has_room(u32 ifindex)
{
	struct tc_list list;

	return !tc_read(ifindex, INGRESS, &list) && !list.is_taken;
}
