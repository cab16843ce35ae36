// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>

#include "base/port_filter.h"
#include "base/rtnl.h"

enum { PRIORITY = 1, HANDLE = 0x6a7e };

static int add_qdisc(u32 ifindex)
{
	struct rtnl_request request;
	struct tcmsg *header = rtnl_begin(&request, RTM_NEWQDISC, RTNL_CREATE, sizeof(*header));

	header->tcm_ifindex = ifindex;
	header->tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0);
	header->tcm_parent = TC_H_CLSACT;
	mnl_attr_put_strz(&request.message, TCA_KIND, "clsact");
	return rtnl_ask(&request, NULL, NULL) && errno != EEXIST ? -1 : 0;
}

static void begin_filter(struct rtnl_request *request, u16 type, u16 flags, u32 ifindex, u32 direction)
{
	struct tcmsg *header = rtnl_begin(request, type, NLM_F_ACK | flags, sizeof(*header));

	header->tcm_ifindex = ifindex;
	header->tcm_handle = HANDLE;
	header->tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction);
	header->tcm_info = TC_H_MAKE(PRIORITY << 16, htons(ETH_P_ALL));
	mnl_attr_put_strz(&request->message, TCA_KIND, "bpf");
}

static int add_filter(u32 ifindex, u32 direction, const struct sock_filter *code, size_t size)
{
	struct rtnl_request request;
	struct nlattr *options;

	begin_filter(&request, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE, ifindex, direction);
	options = mnl_attr_nest_start(&request.message, TCA_OPTIONS);
	mnl_attr_put_u16(&request.message, TCA_BPF_OPS_LEN, size / sizeof(*code));
	mnl_attr_put(&request.message, TCA_BPF_OPS, size, code);
	mnl_attr_put_u32(&request.message, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
	mnl_attr_nest_end(&request.message, options);
	return rtnl_ask(&request, NULL, NULL);
}

int port_filter_allow_only(u32 ifindex, u16 first, u16 second)
{
	const struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ethhdr, h_proto)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT),
		BPF_STMT(BPF_RET | BPF_K, TC_ACT_OK),
	};

	if (add_qdisc(ifindex) || add_filter(ifindex, TC_H_MIN_INGRESS, code, sizeof(code)))
		return -1;
	return add_filter(ifindex, TC_H_MIN_EGRESS, code, sizeof(code));
}

int port_filter_block(u32 ifindex)
{
	const struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT);

	return add_qdisc(ifindex) ?: add_filter(ifindex, TC_H_MIN_INGRESS, &drop, sizeof(drop));
}

void port_filter_unblock(u32 ifindex)
{
	struct rtnl_request request;

	begin_filter(&request, RTM_DELTFILTER, 0, ifindex, TC_H_MIN_INGRESS);
	rtnl_ask(&request, NULL, NULL);
}
