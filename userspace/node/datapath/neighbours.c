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
	bool is_ours;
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

static void add_entry(struct entries *entries, const struct entry *entry)
{
	entries->all = grow(entries->all, entries->count, sizeof(*entry));
	entries->all[entries->count++] = *entry;
}

static void sort_entries(struct entries *entries)
{
	if (entries->count)
		qsort(entries->all, entries->count, sizeof(*entries->all), by_place);
}

static struct entry *find_entry(const struct entries *entries, const struct entry *wanted)
{
	return entries->count ? bsearch(wanted, entries->all, entries->count, sizeof(*wanted), by_place) : NULL;
}

static bool serves(const struct entry *found, const struct entry *wanted)
{
	return found && found->is_permanent && !memcmp(&found->neighbour, &wanted->neighbour, sizeof(found->neighbour));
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

	entry.is_ours = protocol && mnl_attr_get_u8(protocol) == OUR_PROTOCOL;
	if (!(entry.is_ours || entry.is_permanent) || header->ndm_family == AF_BRIDGE || !address ||
	    mnl_attr_get_payload_len(address) != hopper_address_len(family))
		return MNL_CB_OK;
	entry.neighbour.address.family = family;
	memcpy(entry.neighbour.address.bytes, mnl_attr_get_payload(address), hopper_address_len(family));
	if (mac && mnl_attr_get_payload_len(mac) == sizeof(entry.neighbour.mac))
		memcpy(entry.neighbour.mac, mnl_attr_get_payload(mac), sizeof(entry.neighbour.mac));
	add_entry(entries, &entry);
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

static int list_entries(struct entries *entries)
{
	struct rtnl_request request;
	int result;

	rtnl_begin(&request, RTM_GETNEIGH, NLM_F_DUMP, sizeof(struct ndmsg));
	result = rtnl_ask(&request, take_entry, entries) ? fail_errno("cannot list the neighbours") : 0;
	sort_entries(entries);
	return result;
}

/* The next of the settings' neighbours that is on-link. */
static bool next_wanted(struct hopper_records *settings, struct entry *wanted)
{
	const u8 *record;

	*wanted = (struct entry){ .is_permanent = true };
	while (!wanted->ifindex && (record = hopper_records_next(settings, HOPPER_RECORD_NEIGHBOUR))) {
		memcpy(&wanted->neighbour, record, sizeof(wanted->neighbour));
		wanted->ifindex = find_link(&wanted->neighbour.address);
	}
	return wanted->ifindex;
}

#define text_of(entry) address_text((entry)->neighbour.address.family, (entry)->neighbour.address.bytes)

int neighbours_sync(struct hopper_records settings)
{
	static struct entries before;
	struct entries present = {}, now = {};
	struct entry wanted, lost = {};
	int result = list_entries(&present);
	u32 lost_count = 0;

	while (next_wanted(&settings, &wanted)) {
		struct entry *found = find_entry(&present, &wanted);

		if (found)
			found->is_wanted = true;
		if (!serves(found, &wanted) || !found->is_ours) {
			if (change(&wanted, true)) {
				result = -1;
				continue;
			}
			if (!serves(found, &wanted) && serves(find_entry(&before, &wanted), &wanted) && !lost_count++)
				lost = wanted;
		}
		add_entry(&now, &wanted);
	}
	for (size_t i = 0; i < present.count; i++)
		if (present.all[i].is_ours && !present.all[i].is_wanted)
			result |= change(&present.all[i], false);
	if (lost_count)
		repair_tell(lost.ifindex, "%u of our neighbour entries had been removed or changed, such as %s",
			    lost_count, text_of(&lost));
	sort_entries(&now);
	free(before.all);
	before = now;
	free(present.all);
	return result;
}

int neighbours_survey(struct hopper_records settings, struct faults *faults)
{
	struct entries present = {};
	struct entry wanted, lost = {};
	int result = list_entries(&present);
	u32 lost_count = 0;

	while (!result && next_wanted(&settings, &wanted))
		if (!serves(find_entry(&present, &wanted), &wanted) && !lost_count++)
			lost = wanted;
	if (lost_count)
		fault_add(
			faults, FAULT_CUT, START_DAEMON,
			"the permanent entries of %u of the bundle's neighbours are missing, such as %s, and ARP may not "
			"ask for them",
			lost_count, text_of(&lost));
	free(present.all);
	return result;
}
