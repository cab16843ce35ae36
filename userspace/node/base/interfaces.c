// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fnmatch.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <linux/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/interfaces.h"
#include "base/rtnl.h"
#include "base/store.h"

static const struct nlattr *attribute_of(const struct nlmsghdr *message, u16 type)
{
	return rtnl_attribute(message, sizeof(struct ifinfomsg), type);
}

static u32 u32_of(const struct nlattr *attribute)
{
	return attribute ? mnl_attr_get_u32(attribute) : 0;
}

static void copy_text(char *text, size_t size, const struct nlattr *attribute)
{
	snprintf(text, size, "%s", attribute ? mnl_attr_get_str(attribute) : "");
}

static int take_link(const struct nlmsghdr *message, void *into)
{
	const struct ifinfomsg *info = mnl_nlmsg_get_payload(message);
	const struct nlattr *xdp = attribute_of(message, IFLA_XDP), *mac = attribute_of(message, IFLA_ADDRESS);
	const struct nlattr *kind = attribute_of(message, IFLA_LINKINFO), *mode;
	const struct nlattr *attached = rtnl_nested(xdp, IFLA_XDP_ATTACHED);
	struct link link = {
		.index = info->ifi_index,
		.flags = info->ifi_flags,
		.mtu = u32_of(attribute_of(message, IFLA_MTU)),
		.max_mtu = u32_of(attribute_of(message, IFLA_MAX_MTU)),
		.has_carrier = info->ifi_flags & IFF_LOWER_UP,
		.master = u32_of(attribute_of(message, IFLA_MASTER)),
		.lower = attribute_of(message, IFLA_LINK_NETNSID) ? 0 : u32_of(attribute_of(message, IFLA_LINK)),
		.program_id = u32_of(rtnl_nested(xdp, IFLA_XDP_PROG_ID)),
		.attached = attached ? mnl_attr_get_u8(attached) : XDP_ATTACHED_NONE,
		.has_switch_id = attribute_of(message, IFLA_PHYS_SWITCH_ID),
	};
	struct links *links = into;

	if (info->ifi_type != ARPHRD_ETHER)
		return MNL_CB_OK;
	copy_text(link.name, sizeof(link.name), attribute_of(message, IFLA_IFNAME));
	copy_text(link.alias, sizeof(link.alias), attribute_of(message, IFLA_IFALIAS));
	copy_text(link.kind, sizeof(link.kind), rtnl_nested(kind, IFLA_INFO_KIND));
	mode = link_is(&link, "ipvlan") ? rtnl_nested(rtnl_nested(kind, IFLA_INFO_DATA), IFLA_IPVLAN_MODE) : NULL;
	link.ipvlan_mode = mode ? mnl_attr_get_u16(mode) : IPVLAN_MODE_L2;
	if (mac && mnl_attr_get_payload_len(mac) == sizeof(link.mac))
		memcpy(link.mac, mnl_attr_get_payload(mac), sizeof(link.mac));
	link.is_port = !link.kind[0] || link_is(&link, "veth") || link_is(&link, "tun") || link_is(&link, "dsa");
	links->all = grow(links->all, links->count, sizeof(link));
	links->all[links->count++] = link;
	return MNL_CB_OK;
}

int list_links(struct links *links)
{
	struct rtnl_request request;

	*links = (struct links){};
	rtnl_begin(&request, RTM_GETLINK, NLM_F_DUMP, sizeof(struct ifinfomsg));
	if (!rtnl_ask(&request, take_link, links))
		return 0;
	free(links->all);
	return fail_errno("cannot list the interfaces");
}

const struct link *link_by_index(const struct links *links, u32 index)
{
	for_each_link(link, links)
		if (link->index == index)
			return link;
	return NULL;
}

const struct link *link_by_name(const struct links *links, const char *name)
{
	for_each_link(link, links)
		if (!strcmp(link->name, name))
			return link;
	return NULL;
}

bool name_is_listed(const char *name, struct hopper_records settings, enum hopper_record_type type)
{
	char pattern[HOPPER_MAX_PATTERN + 1];
	const u8 *record;

	while ((record = hopper_records_next(&settings, type))) {
		snprintf(pattern, sizeof(pattern), "%.*s", (int)hopper_record_len(record), record);
		if (!fnmatch(pattern, name, 0))
			return true;
	}
	return false;
}

int link_ethtool(const char *interface, void *command)
{
	struct ifreq request = { .ifr_data = command };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), result;

	if (fd < 0)
		return -1;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	result = ioctl(fd, SIOCETHTOOL, &request);
	close(fd);
	return result;
}
