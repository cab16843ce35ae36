// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/ethtool.h>
#include <linux/veth.h>

#include "base/failure.h"
#include "base/rtnl.h"
#include "datapath/host/veth.h"

enum { LARGEST_MTU = 65535 };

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

static bool finishes_checksums(void)
{
	struct ethtool_value offload = { .cmd = ETHTOOL_GTXCSUM };

	return !link_ethtool(VETH_IN, &offload) && !offload.data;
}

static bool is_pair(const struct link *near, const struct link *far)
{
	return link_is(near, "veth") && far && near->lower == far->index;
}

static bool is_ready(const struct link *link)
{
	return link->flags & IFF_UP && link->mtu == LARGEST_MTU;
}

const char *veth_flaw(const struct links *links, u32 in, u32 out)
{
	const struct link *near = link_by_name(links, VETH_IN), *far = link_by_name(links, VETH_OUT);

	if (!is_pair(near, far) || near->index != in || far->index != out)
		return "has been removed or renamed";
	if (!is_ready(near) || !is_ready(far))
		return "is down, or has another MTU";
	if (far->attached != XDP_ATTACHED_NONE)
		return "has an XDP program";
	return finishes_checksums() ? NULL : "has its checksum offload on";
}

void veth_remove(u32 end)
{
	struct rtnl_request request;

	rtnl_begin_link(&request, RTM_DELLINK, end);
	rtnl_ask(&request, NULL, NULL);
}

/* Ends of ours that have been renamed, parted or given an XDP program make way for a new pair. */
static int make_pair(const struct links *links, u32 in, u32 out)
{
	const struct link *near = link_by_name(links, VETH_IN), *far = link_by_name(links, VETH_OUT);

	if (is_pair(near, far) && far->attached == XDP_ATTACHED_NONE)
		return 0;
	if (is_pair(near, far))
		in = near->index;
	else if ((near && near->index != in) || (far && far->index != out))
		return fail("the endpoint needs the interface names " VETH_IN " and " VETH_OUT ", and one is taken");
	for_each_link(link, links)
		if (link_is(link, "veth") && (link->index == in || link->index == out))
			veth_remove(link->index);
	return create_pair() ? fail_errno("cannot set up the veth pair " VETH_IN) : 0;
}

int veth_prepare(const struct links *links, u32 *in, u32 *out)
{
	if (make_pair(links, *in, *out))
		return -1;
	*in = if_nametoindex(VETH_IN);
	*out = if_nametoindex(VETH_OUT);
	if (refuse_unfinished_checksums())
		return fail_errno("cannot set up the veth pair " VETH_IN);
	/* The sending end goes last: one that comes up with no carrier drops packets for a while after it gets one. */
	return bring_up(*out) || bring_up(*in) ? fail_errno("cannot bring " VETH_IN " up") : 0;
}
