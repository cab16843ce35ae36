// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/libbpf.h>
#include <linux/ethtool.h>
#include <linux/veth.h>
#include <net/if.h>
#include <stdlib.h>

#include "base/failure.h"
#include "base/interfaces.h"
#include "base/rtnl.h"
#include "datapath/host/veth.h"

enum { HANDLE = 0x484f, PRIORITY = 1, LARGEST_MTU = 65535 };

static struct bpf_tc_hook hook_of(u32 ifindex, enum direction direction)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = ifindex,
		    .attach_point = direction == INGRESS ? BPF_TC_INGRESS : BPF_TC_EGRESS);

	/* An absent filter is an answer here, and libbpf would print the kernel's complaint. */
	libbpf_set_print(NULL);
	return hook;
}

u32 hook_program_id(u32 ifindex, enum direction direction)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = HANDLE, .priority = PRIORITY);
	struct bpf_tc_hook hook = hook_of(ifindex, direction);

	return ifindex && !bpf_tc_query(&hook, &filter) ? filter.prog_id : 0;
}

int hook_attach(u32 ifindex, enum direction direction, int program)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = HANDLE, .priority = PRIORITY, .prog_fd = program,
		    .flags = BPF_TC_F_REPLACE);
	struct bpf_tc_hook hook = hook_of(ifindex, direction);

	if (bpf_tc_hook_create(&hook) && errno != EEXIST)
		return -1;
	return bpf_tc_attach(&hook, &filter) ? -1 : 0;
}

void hook_detach(u32 ifindex)
{
	for (enum direction direction = INGRESS; direction <= EGRESS; direction++) {
		LIBBPF_OPTS(bpf_tc_opts, filter, .handle = HANDLE, .priority = PRIORITY);
		struct bpf_tc_hook hook = hook_of(ifindex, direction);

		bpf_tc_detach(&hook, &filter);
	}
}

/* if_nametoindex() would have the kernel run modprobe for a name that is absent. */
static u32 index_of(const char *name)
{
	const struct link *link;
	struct links links;
	u32 index;

	if (list_links(&links))
		return 0;
	link = link_by_name(&links, name);
	index = link ? link->index : 0;
	free(links.all);
	return index;
}

u32 veth_program_id(void)
{
	return hook_program_id(index_of(VETH_OUT), INGRESS);
}

static int create_pair(void)
{
	struct rtnl_request request;
	struct nlmsghdr *message = &request.message;
	struct rtnl_kind kind;
	struct nlattr *peer;

	rtnl_begin(&request, RTM_NEWLINK, NLM_F_CREATE | NLM_F_ACK, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(message, IFLA_IFNAME, VETH_IN);
	kind = rtnl_kind_start(&request, "veth");
	peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
	mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(message, IFLA_IFNAME, VETH_OUT);
	mnl_attr_nest_end(message, peer);
	rtnl_kind_end(&request, kind);
	return rtnl_ask(&request, NULL, NULL);
}

/* With no IPv6 address, it sends nothing of its own accord. A kernel with no IPv6 refuses that, and needs it not. */
static int bring_up(u32 index)
{
	struct rtnl_request request;
	struct ifinfomsg *link = rtnl_begin_link(&request, RTM_NEWLINK, index);
	struct nlattr *families = mnl_attr_nest_start(&request.message, IFLA_AF_SPEC);
	struct nlattr *ipv6 = mnl_attr_nest_start(&request.message, AF_INET6);

	mnl_attr_put_u8(&request.message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
	mnl_attr_nest_end(&request.message, ipv6);
	mnl_attr_nest_end(&request.message, families);
	rtnl_ask(&request, NULL, NULL);

	link = rtnl_begin(&request, RTM_NEWLINK, NLM_F_ACK, sizeof(*link));
	*link = (struct ifinfomsg){ .ifi_index = index,
				    .ifi_flags = IFF_UP | IFF_NOARP,
				    .ifi_change = IFF_UP | IFF_NOARP | IFF_MULTICAST };
	mnl_attr_put_u32(&request.message, IFLA_MTU, LARGEST_MTU);
	return rtnl_ask(&request, NULL, NULL);
}

/* Segmentation offload goes with it. */
static int refuse_unfinished_checksums(void)
{
	return link_ethtool(VETH_IN, &(struct ethtool_value){ .cmd = ETHTOOL_STXCSUM });
}

static bool is_ready(const struct link *link)
{
	return link && link->flags & IFF_UP && link->mtu == LARGEST_MTU;
}

int veth_prepare(u32 *in, u32 *out)
{
	const struct link *near, *far;
	struct links links;
	bool exists, ready, foreign;

	if (list_links(&links))
		return -1;
	near = link_by_name(&links, VETH_IN);
	far = link_by_name(&links, VETH_OUT);
	exists = near || far;
	foreign = exists && (!link_is(near, "veth") || !far || near->lower != far->index);
	ready = is_ready(near) && is_ready(far);
	free(links.all);
	if (foreign)
		return fail("the endpoint needs the interface names " VETH_IN " and " VETH_OUT ", and one is taken");
	if ((!exists && create_pair()) || refuse_unfinished_checksums())
		return fail_errno("cannot set up the veth pair " VETH_IN);
	*in = index_of(VETH_IN);
	*out = index_of(VETH_OUT);
	/* The sending end goes last: one that comes up with no carrier drops packets for a while after it gets one. */
	return !ready && (bring_up(*out) || bring_up(*in)) ? fail_errno("cannot bring " VETH_IN " up") : 0;
}

void veth_remove(void)
{
	struct rtnl_request request;

	rtnl_begin_link(&request, RTM_DELLINK, index_of(VETH_IN));
	rtnl_ask(&request, NULL, NULL);
}
