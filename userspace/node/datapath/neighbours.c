// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>

#include "base/address.h"
#include "base/failure.h"
#include "base/rtnl.h"
#include "datapath/neighbours.h"

/* Marks an entry as ours: `ip neighbour show proto 72`. No routing daemon has this number. */
enum { OUR_PROTOCOL = 72 };

struct entry {
	struct hopper_neighbour neighbour;
	u32 ifindex;
	bool is_wanted;
	bool is_permanent;
};

struct entries {
	struct entry *all;
	size_t count;
};

static int by_place(const void *a, const void *b)
{
	const struct entry *left = a, *right = b;

	return memcmp(&left->neighbour.address, &right->neighbour.address, sizeof(left->neighbour.address)) ?:
		       (left->ifindex > right->ifindex) - (left->ifindex < right->ifindex);
}

static int take_entry(const struct nlmsghdr *message, void *into)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *protocol = rtnl_attribute(message, sizeof(*header), NDA_PROTOCOL);
	const struct nlattr *address = rtnl_attribute(message, sizeof(*header), NDA_DST);
	const struct nlattr *mac = rtnl_attribute(message, sizeof(*header), NDA_LLADDR);
	struct entry entry = { .ifindex = header->ndm_ifindex, .is_permanent = header->ndm_state & NUD_PERMANENT };
	u8 family = header->ndm_family == AF_INET ? HOPPER_IPV4 : HOPPER_IPV6;
	struct entries *entries = into;

	if (!protocol || mnl_attr_get_u8(protocol) != OUR_PROTOCOL || !address ||
	    mnl_attr_get_payload_len(address) != hopper_address_len(family))
		return MNL_CB_OK;
	entry.neighbour.address.family = family;
	memcpy(entry.neighbour.address.bytes, mnl_attr_get_payload(address), hopper_address_len(family));
	if (mac && mnl_attr_get_payload_len(mac) == sizeof(entry.neighbour.mac))
		memcpy(entry.neighbour.mac, mnl_attr_get_payload(mac), sizeof(entry.neighbour.mac));
	entries->all = grow(entries->all, entries->count, sizeof(entry));
	entries->all[entries->count++] = entry;
	return MNL_CB_OK;
}

static int take_route(const struct nlmsghdr *message, void *ifindex)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	const struct nlattr *device = rtnl_attribute(message, sizeof(*route), RTA_OIF);

	if (route->rtm_type == RTN_UNICAST && device && !rtnl_attribute(message, sizeof(*route), RTA_GATEWAY) &&
	    !rtnl_attribute(message, sizeof(*route), RTA_VIA))
		*(u32 *)ifindex = mnl_attr_get_u32(device);
	return MNL_CB_OK;
}

/* The interface that reaches this address with no gateway, or 0. */
static u32 find_link(const struct hopper_address *address)
{
	struct rtnl_request request;
	struct rtmsg *route = rtnl_begin(&request, RTM_GETROUTE, NLM_F_ACK, sizeof(*route));
	u32 len = hopper_address_len(address->family), ifindex = 0;

	route->rtm_family = address_family(address->family);
	route->rtm_dst_len = 8 * len;
	mnl_attr_put(&request.message, RTA_DST, len, address->bytes);
	return rtnl_ask(&request, take_route, &ifindex) ? 0 : ifindex;
}

static int change(const struct entry *entry, bool add)
{
	const struct hopper_address *address = &entry->neighbour.address;
	struct rtnl_request request;
	struct ndmsg *header = rtnl_begin(&request, add ? RTM_NEWNEIGH : RTM_DELNEIGH,
					  NLM_F_ACK | (add ? NLM_F_CREATE | NLM_F_REPLACE : 0), sizeof(*header));

	header->ndm_family = address_family(address->family);
	header->ndm_ifindex = entry->ifindex;
	header->ndm_state = NUD_PERMANENT;
	mnl_attr_put(&request.message, NDA_DST, hopper_address_len(address->family), address->bytes);
	if (add) {
		mnl_attr_put(&request.message, NDA_LLADDR, sizeof(entry->neighbour.mac), entry->neighbour.mac);
		mnl_attr_put_u8(&request.message, NDA_PROTOCOL, OUR_PROTOCOL);
	}
	/* The interface or the entry may have gone since we looked. */
	if (!rtnl_ask(&request, NULL, NULL) || errno == ENODEV || errno == ENOENT)
		return 0;
	return fail_errno("cannot %s the neighbour %s", add ? "install" : "remove",
			  address_text(address->family, address->bytes));
}

int neighbours_sync(struct hopper_records settings)
{
	struct entries ours = { grow(NULL, 0, sizeof(*ours.all)), 0 };
	struct rtnl_request request;
	const u8 *record;
	int result = 0;

	rtnl_begin(&request, RTM_GETNEIGH, NLM_F_DUMP, sizeof(struct ndmsg));
	if (rtnl_ask(&request, take_entry, &ours))
		result = fail_errno("cannot list the neighbours");
	qsort(ours.all, ours.count, sizeof(*ours.all), by_place);
	while ((record = hopper_records_next(&settings, HOPPER_RECORD_NEIGHBOUR))) {
		struct entry wanted = {}, *found;

		memcpy(&wanted.neighbour, record, sizeof(wanted.neighbour));
		wanted.ifindex = find_link(&wanted.neighbour.address);
		if (!wanted.ifindex)
			continue;
		found = bsearch(&wanted, ours.all, ours.count, sizeof(wanted), by_place);
		if (found)
			found->is_wanted = true;
		if (!found || !found->is_permanent || memcmp(&found->neighbour, record, sizeof(found->neighbour)))
			result |= change(&wanted, true);
	}
	for (size_t i = 0; i < ours.count; i++)
		if (!ours.all[i].is_wanted)
			result |= change(&ours.all[i], false);
	free(ours.all);
	return result;
}
