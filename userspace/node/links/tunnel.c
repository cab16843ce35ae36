// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <linux/if_ether.h>
#include <linux/l2tp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/faults.h"
#include "base/rtnl.h"
#include "links/gate.h"
#include "links/tunnel.h"

/* A tunnel's name is this, and the link's identifier in eight hex digits. */
#define PREFIX "hopper-"

enum { PREFIX_LEN = sizeof(PREFIX) - 1, ALIAS_SIZE = 32, OUTER_TTL = 64 };

u32 tunnel_outer_mtu(const struct hopper_site_link *record)
{
	enum { UDP_AND_TUNNEL = 16, VLAN_TAG = 4 };
	u32 frame = ETH_HLEN + MACSEC_OVERHEAD + hopper_get_be(16, record->mtu) + (record->bridge[0] ? VLAN_TAG : 0);

	return hopper_ip_header_len(record->local.family) + UDP_AND_TUNNEL + frame;
}

bool is_tunnel(const struct link *link)
{
	return link && !strncmp(link->name, PREFIX, PREFIX_LEN) &&
	       strspn(link->name + PREFIX_LEN, "0123456789abcdef") == 8 && (link_is(link, "vxlan") || !link->kind[0]);
}

bool is_on_tunnel(const struct links *links, const struct link *link)
{
	return link_is(link, "macsec") && is_tunnel(link_by_index(links, link->lower));
}

static u32 identifier_of(const struct hopper_site_link *record)
{
	return hopper_get_be(32, record->identifier);
}

/* The alias is set last, so it tells a later hopperd both what the devices were built from and that they are whole. */
static void write_alias(char *alias, const struct hopper_site_link *record)
{
	struct hopper_site_link lasting = *record;

	memset(lasting.mtu, 0, sizeof(lasting.mtu));
	snprintf(alias, ALIAS_SIZE, "HOPPER site link %08x", hopper_crc32((const u8 *)&lasting, sizeof(lasting)));
}

const struct link *tunnel_find(const struct links *links, const struct hopper_site_link *record)
{
	const struct link *upper = link_by_name(links, record->name);
	char alias[ALIAS_SIZE];

	write_alias(alias, record);
	return is_on_tunnel(links, upper) && !strcmp(upper->alias, alias) ? link_by_index(links, upper->lower) : NULL;
}

static void put_address(struct rtnl_request *request, u16 ipv4, u16 ipv6, const struct hopper_address *address)
{
	mnl_attr_put(&request->message, address->family == HOPPER_IPV4 ? ipv4 : ipv6,
		     hopper_address_len(address->family), address->bytes);
}

/* From whichever address the route has, and from one port, so that NAT makes one mapping for all that we send. */
static void put_dialling_source(struct rtnl_request *request, const struct hopper_site_link *record)
{
	u16 port = hopper_get_be(16, record->port);
	const struct ifla_vxlan_port_range up_to_next = { htons(port), htons(port + 1) };

	mnl_attr_put(&request->message, IFLA_VXLAN_PORT_RANGE, sizeof(up_to_next), &up_to_next);
}

static int create_vxlan(const char *name, const struct hopper_site_link *record)
{
	struct rtnl_request request;
	struct rtnl_kind kind;

	rtnl_begin(&request, RTM_NEWLINK, RTNL_CREATE, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(&request.message, IFLA_IFNAME, name);
	kind = rtnl_kind_start(&request, "vxlan");
	mnl_attr_put_u32(&request.message, IFLA_VXLAN_ID, identifier_of(record));
	mnl_attr_put(&request.message, IFLA_VXLAN_PORT, sizeof(record->port), record->port);
	if (tunnel_has_relay(record))
		put_dialling_source(&request, record);
	else
		put_address(&request, IFLA_VXLAN_LOCAL, IFLA_VXLAN_LOCAL6, &record->local);
	put_address(&request, IFLA_VXLAN_GROUP, IFLA_VXLAN_GROUP6, &record->remote);
	mnl_attr_put_u8(&request.message, IFLA_VXLAN_TTL, OUTER_TTL);
	/* Otherwise a forged frame could divert the link. */
	mnl_attr_put_u8(&request.message, IFLA_VXLAN_LEARNING, 0);
	rtnl_kind_end(&request, kind);
	return rtnl_ask(&request, NULL, NULL);
}

static int begin_l2tp(struct rtnl_request *request, u8 command, u32 identifier)
{
	if (genl_begin(request, L2TP_GENL_NAME, L2TP_GENL_VERSION, command))
		return -1;
	mnl_attr_put_u32(&request->message, L2TP_ATTR_CONN_ID, identifier);
	return 0;
}

static int create_l2tp(const char *name, const struct hopper_site_link *record)
{
	u32 identifier = identifier_of(record);
	struct rtnl_request request;
	struct nlmsghdr *message = &request.message;

	if (begin_l2tp(&request, L2TP_CMD_TUNNEL_CREATE, identifier))
		return -1;
	mnl_attr_put_u32(message, L2TP_ATTR_PEER_CONN_ID, identifier);
	mnl_attr_put_u8(message, L2TP_ATTR_PROTO_VERSION, 3);
	mnl_attr_put_u16(message, L2TP_ATTR_ENCAP_TYPE, L2TP_ENCAPTYPE_UDP);
	mnl_attr_put_u16(message, L2TP_ATTR_UDP_SPORT, hopper_get_be(16, record->port));
	mnl_attr_put_u16(message, L2TP_ATTR_UDP_DPORT, hopper_get_be(16, record->port));
	put_address(&request, L2TP_ATTR_IP_SADDR, L2TP_ATTR_IP6_SADDR, &record->local);
	put_address(&request, L2TP_ATTR_IP_DADDR, L2TP_ATTR_IP6_DADDR, &record->remote);
	if (genl_ask(&request) || begin_l2tp(&request, L2TP_CMD_SESSION_CREATE, identifier))
		return -1;
	mnl_attr_put_u32(message, L2TP_ATTR_SESSION_ID, identifier);
	mnl_attr_put_u32(message, L2TP_ATTR_PEER_SESSION_ID, identifier);
	mnl_attr_put_u16(message, L2TP_ATTR_PW_TYPE, L2TP_PWTYPE_ETH);
	mnl_attr_put_u8(message, L2TP_ATTR_L2SPEC_TYPE, L2TP_L2SPECTYPE_NONE);
	mnl_attr_put_strz(message, L2TP_ATTR_IFNAME, name);
	return genl_ask(&request);
}

static void remove_l2tp(u32 identifier)
{
	struct rtnl_request request;

	if (!begin_l2tp(&request, L2TP_CMD_TUNNEL_DELETE, identifier))
		genl_ask(&request);
}

void tunnel_remove(const char *name)
{
	struct rtnl_request request;

	rtnl_begin_link(&request, RTM_DELLINK, 0);
	mnl_attr_put_strz(&request.message, IFLA_IFNAME, name);
	/* An L2TP device goes only with its tunnel. */
	if (rtnl_ask(&request, NULL, NULL) && errno == EOPNOTSUPP)
		remove_l2tp(strtoul(name + PREFIX_LEN, NULL, 16));
}

static int set_attribute(u32 ifindex, u16 type, const void *value, size_t len)
{
	struct rtnl_request request;

	rtnl_begin_link(&request, RTM_SETLINK, ifindex);
	mnl_attr_put(&request.message, type, len, value);
	return rtnl_ask(&request, NULL, NULL);
}

/* A null `link` is one that was just made. */
static int bring_up(u32 ifindex, const struct link *link, u32 mtu, u32 flags)
{
	struct rtnl_request request;
	struct ifinfomsg *header = rtnl_begin_link(&request, RTM_SETLINK, ifindex);

	flags |= IFF_UP;
	if (link && link->mtu == mtu && (link->flags & flags) == flags)
		return 0;
	header->ifi_flags = header->ifi_change = flags;
	mnl_attr_put_u32(&request.message, IFLA_MTU, mtu);
	return rtnl_ask(&request, NULL, NULL);
}

/* It fails only where there is no IPv6. */
static void forgo_link_local_address(u32 ifindex)
{
	struct rtnl_request request;
	struct nlattr *families, *ipv6;

	rtnl_begin_link(&request, RTM_SETLINK, ifindex);
	families = mnl_attr_nest_start(&request.message, IFLA_AF_SPEC);
	ipv6 = mnl_attr_nest_start(&request.message, AF_INET6);
	mnl_attr_put_u8(&request.message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
	mnl_attr_nest_end(&request.message, ipv6);
	mnl_attr_nest_end(&request.message, families);
	rtnl_ask(&request, NULL, NULL);
}

static int add_inner_address(u32 ifindex, const struct hopper_site_link *record)
{
	struct rtnl_request request;
	struct ifaddrmsg *header = rtnl_begin(&request, RTM_NEWADDR, RTNL_CREATE, sizeof(*header));

	header->ifa_family = address_family(record->inner.family);
	header->ifa_prefixlen = record->prefix_len;
	header->ifa_flags = IFA_F_NODAD;
	header->ifa_index = ifindex;
	put_address(&request, IFA_LOCAL, IFA_LOCAL, &record->inner);
	return rtnl_ask(&request, NULL, NULL) && errno != EEXIST ? -1 : 0;
}

/* MACsec leaves plain frames to the device below it, and so to the stack. */
static int close_gate(u32 ifindex)
{
	return gate_allow_only(ifindex, ETH_P_MACSEC, TUNNEL_KEY_ETHERTYPE);
}

static const char *build(struct tunnel *tunnel, const char *name, const struct hopper_site_link *record)
{
	char alias[ALIAS_SIZE];

	if (record->kind == HOPPER_VXLAN ? create_vxlan(name, record) : create_l2tp(name, record))
		return "create the tunnel";
	tunnel->ifindex = if_nametoindex(name);
	forgo_link_local_address(tunnel->ifindex);
	if (close_gate(tunnel->ifindex))
		return "filter the tunnel";
	if (macsec_create(&tunnel->macsec, record->name, tunnel->ifindex))
		return "create the MACsec device";
	if (record->bridge[0])
		forgo_link_local_address(tunnel->macsec.ifindex);
	write_alias(alias, record);
	return set_attribute(tunnel->macsec.ifindex, IFLA_IFALIAS, alias, strlen(alias)) ? "label the device" : NULL;
}

static const char *build_or_undo(struct tunnel *tunnel, const struct hopper_site_link *record)
{
	char name[IF_NAMESIZE];
	const char *step;
	int error;

	snprintf(name, sizeof(name), PREFIX "%08x", identifier_of(record));
	step = build(tunnel, name, record);
	if (!step)
		return NULL;
	error = errno;
	if (record->kind == HOPPER_L2TP)
		remove_l2tp(identifier_of(record));
	else
		tunnel_remove(name);
	*tunnel = (struct tunnel){};
	errno = error;
	return step;
}

const char *tunnel_sync(struct tunnel *tunnel, const struct links *links, const struct hopper_site_link *record)
{
	const struct link *lower = tunnel_find(links, record), *upper = link_by_name(links, record->name);
	const struct link *bridge = link_by_name(links, record->bridge);
	u32 mtu = hopper_get_be(16, record->mtu);
	const char *step;

	*tunnel = (struct tunnel){ .macsec = { .identifier = identifier_of(record), .end = record->end } };
	if (lower) {
		tunnel->ifindex = lower->index;
		tunnel->macsec.ifindex = upper->index;
		tunnel->has_verifier = upper->program_id;
	} else if (upper) {
		errno = EEXIST;
		return "take its name from another interface";
	} else if ((step = build_or_undo(tunnel, record))) {
		return step;
	}
	if (lower && !gate_is_in_place(lower->index)) {
		if (close_gate(lower->index))
			return "filter the tunnel";
		repair_tell(lower->index, "the filter on the tunnel %s had been removed or overtaken", lower->name);
	}
	if (bring_up(tunnel->ifindex, lower, mtu + MACSEC_OVERHEAD, IFF_NOARP))
		return "bring the tunnel up";
	if (bring_up(tunnel->macsec.ifindex, upper, mtu, 0))
		return "bring the MACsec device up";
	if (record->inner.family && add_inner_address(tunnel->macsec.ifindex, record))
		return "add the inner address";
	if (!record->bridge[0] || (bridge && upper && upper->master == bridge->index))
		return NULL;
	errno = ENODEV;
	if (!bridge || set_attribute(tunnel->macsec.ifindex, IFLA_MASTER, &bridge->index, sizeof(bridge->index)))
		return "join its bridge";
	return NULL;
}
