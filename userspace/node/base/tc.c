// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>

#include "base/rtnl.h"
#include "base/tc.h"

/* The headers of Linux 6.1 lack those of tcx. */
enum { PRIORITY = 1, TCX_FIRST_HOOK = 46, TCX_AT_HEAD = 1 << 3, TCX_MOST = 64 };

static enum bpf_attach_type tcx_hook(enum direction direction)
{
	return TCX_FIRST_HOOK + direction;
}

static struct tcmsg *begin(struct rtnl_request *request, u16 type, u16 flags, u32 ifindex, u32 parent)
{
	struct tcmsg *header = rtnl_begin(request, type, flags, sizeof(*header));

	header->tcm_ifindex = ifindex;
	header->tcm_parent = parent;
	return header;
}

static struct tcmsg *begin_filter(struct rtnl_request *request, u16 type, u16 flags, u32 ifindex,
				  enum direction direction)
{
	struct tcmsg *header = begin(request, type, flags, ifindex,
				     TC_H_MAKE(TC_H_CLSACT, direction == INGRESS ? TC_H_MIN_INGRESS : TC_H_MIN_EGRESS));

	header->tcm_info = PRIORITY << 16;
	return header;
}

static bool kind_is(const struct nlmsghdr *message, const char *kind)
{
	const struct nlattr *found = rtnl_attribute(message, sizeof(struct tcmsg), TCA_KIND);

	return found && !strcmp(mnl_attr_get_str(found), kind);
}

/* Each priority comes as a message with no handle, and then one for each of its filters. */
static int take_filter(const struct nlmsghdr *message, void *into)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *options = rtnl_attribute(message, sizeof(*header), TCA_OPTIONS);
	const struct nlattr *id = rtnl_nested(options, TCA_BPF_ID), *len = rtnl_nested(options, TCA_BPF_OPS_LEN);
	bool is_like_ours = kind_is(message, "bpf") && TC_H_MIN(header->tcm_info) == htons(ETH_P_ALL);
	struct tc_list *list = into;

	list->is_taken |= !is_like_ours;
	if (is_like_ours && header->tcm_handle && list->count < TC_LIST_LEN)
		list->all[list->count++] = (struct tc_entry){ id ? mnl_attr_get_u32(id) : 0, header->tcm_handle, false,
							      len ? mnl_attr_get_u16(len) : 0 };
	return MNL_CB_OK;
}

int tc_read(u32 ifindex, enum direction direction, struct tc_list *list)
{
	u32 ids[TCX_MOST], count = TCX_MOST;
	struct rtnl_request request;

	*list = (struct tc_list){ .has_tcx = !bpf_prog_query(ifindex, tcx_hook(direction), 0, NULL, ids, &count) };
	if (!list->has_tcx && errno == ENODEV)
		return -1;
	for (u32 i = 0; list->has_tcx && i < count; i++)
		list->all[list->count++] = (struct tc_entry){ .program_id = ids[i], .by_tcx = true };
	begin_filter(&request, RTM_GETTFILTER, NLM_F_DUMP, ifindex, direction);
	mnl_attr_put_u32(&request.message, TCA_CHAIN, 0);
	return rtnl_ask(&request, take_filter, list);
}

static int take_qdisc(const struct nlmsghdr *message, void *wanted)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);

	if ((u32)header->tcm_ifindex == *(u32 *)wanted && kind_is(message, "ingress"))
		*(u32 *)wanted = 0;
	return MNL_CB_OK;
}

bool tc_has_ingress_qdisc(u32 ifindex)
{
	struct rtnl_request request;

	begin(&request, RTM_GETQDISC, NLM_F_DUMP, ifindex, 0);
	return !rtnl_ask(&request, take_qdisc, &ifindex) && !ifindex;
}

int tc_remove_qdisc(u32 ifindex)
{
	struct rtnl_request request;

	begin(&request, RTM_DELQDISC, NLM_F_ACK, ifindex, TC_H_CLSACT);
	return rtnl_ask(&request, NULL, NULL);
}

static int add_qdisc(u32 ifindex)
{
	struct rtnl_request request;

	begin(&request, RTM_NEWQDISC, RTNL_CREATE, ifindex, TC_H_CLSACT)->tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0);
	mnl_attr_put_strz(&request.message, TCA_KIND, "clsact");
	return rtnl_ask(&request, NULL, NULL) && errno != EEXIST ? -1 : 0;
}

static struct nlattr *begin_put(struct rtnl_request *request, u32 ifindex, enum direction direction, u32 handle)
{
	struct tcmsg *header =
		begin_filter(request, RTM_NEWTFILTER, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, ifindex, direction);
	struct nlattr *options;

	header->tcm_handle = handle;
	header->tcm_info |= htons(ETH_P_ALL);
	mnl_attr_put_strz(&request->message, TCA_KIND, "bpf");
	options = mnl_attr_nest_start(&request->message, TCA_OPTIONS);
	mnl_attr_put_u32(&request->message, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
	return options;
}

int tc_put_program(u32 ifindex, enum direction direction, u32 handle, int program)
{
	struct rtnl_request request;
	struct nlattr *options = begin_put(&request, ifindex, direction, handle);

	mnl_attr_put_u32(&request.message, TCA_BPF_FD, program);
	mnl_attr_put_strz(&request.message, TCA_BPF_NAME, "hopper");
	mnl_attr_nest_end(&request.message, options);
	return add_qdisc(ifindex) ?: rtnl_ask(&request, NULL, NULL);
}

int tc_put_code(u32 ifindex, enum direction direction, u32 handle, const struct sock_filter *code, size_t size)
{
	struct rtnl_request request;
	struct nlattr *options = begin_put(&request, ifindex, direction, handle);

	mnl_attr_put_u16(&request.message, TCA_BPF_OPS_LEN, size / sizeof(*code));
	mnl_attr_put(&request.message, TCA_BPF_OPS, size, code);
	mnl_attr_nest_end(&request.message, options);
	return add_qdisc(ifindex) ?: rtnl_ask(&request, NULL, NULL);
}

int tc_remove_filter(u32 ifindex, enum direction direction, u32 handle)
{
	struct rtnl_request request;

	begin_filter(&request, RTM_DELTFILTER, NLM_F_ACK, ifindex, direction)->tcm_handle = handle;
	if (handle)
		mnl_attr_put_strz(&request.message, TCA_KIND, "bpf");
	return rtnl_ask(&request, NULL, NULL);
}

/* With no link object, which would take the program along when its last descriptor or pin goes. */
int tcx_attach(u32 ifindex, enum direction direction, int program, int old)
{
	LIBBPF_OPTS(bpf_prog_attach_opts, options, .flags = old < 0 ? TCX_AT_HEAD : BPF_F_REPLACE,
		    .replace_prog_fd = old < 0 ? 0 : old);

	return bpf_prog_attach_opts(program, ifindex, tcx_hook(direction), &options) ? -1 : 0;
}

int tcx_detach(u32 ifindex, enum direction direction, int program)
{
	return bpf_prog_detach2(program, ifindex, tcx_hook(direction)) ? -1 : 0;
}
