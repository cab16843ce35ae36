// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/genetlink.h>

#include "base/failure.h"
#include "base/rtnl.h"

enum { MESSAGE_SIZE = 32768 };

static struct mnl_socket *requests, *generic, *news;
static u8 incoming[MESSAGE_SIZE] __attribute__((aligned(8)));

int rtnl_open(void)
{
	const u32 groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE |
			   RTMGRP_IPV6_ROUTE | RTMGRP_NEIGH | RTMGRP_TC;

	generic = genl_open();
	requests = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	news = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (!requests || !generic || !news || mnl_socket_bind(news, groups, MNL_SOCKET_AUTOPID))
		return fail_errno("cannot open a netlink socket");
	return mnl_socket_get_fd(news);
}

static u32 news_in(const struct nlmsghdr *message)
{
	const struct ndmsg *neighbour = mnl_nlmsg_get_payload(message);

	switch (message->nlmsg_type) {
	case RTM_NEWROUTE:
	case RTM_DELROUTE:
		/* A routing protocol's routes come and go all the time, and have gateways. */
		return rtnl_attribute(message, sizeof(struct rtmsg), RTA_GATEWAY) ? 0 : NEWS_OF_NEIGHBOURS;
	case RTM_NEWNEIGH:
	case RTM_DELNEIGH:
		/* So do the entries that ARP and a bridge learn. Ours say who made them. */
		return neighbour->ndm_family != AF_BRIDGE && rtnl_attribute(message, sizeof(*neighbour), NDA_PROTOCOL) ?
			       NEWS_OF_NEIGHBOURS :
			       0;
	case RTM_NEWLINK:
	case RTM_DELLINK:
	case RTM_NEWADDR:
	case RTM_DELADDR:
		return NEWS_OF_ALL;
	}
	return NEWS_OF_HOOKS;
}

u32 rtnl_read_news(void)
{
	u32 changed = 0;
	int len;

	while ((len = mnl_socket_recvfrom(news, incoming, sizeof(incoming))) > 0)
		for (struct nlmsghdr *one = (void *)incoming; mnl_nlmsg_ok(one, len); one = mnl_nlmsg_next(one, &len))
			changed |= news_in(one);
	/* Any other error means that news was lost. */
	return errno == EAGAIN ? changed : NEWS_OF_ALL;
}

void *rtnl_begin(struct rtnl_request *request, u16 type, u16 flags, size_t size)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(memset(request, 0, sizeof(*request)));

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	return mnl_nlmsg_put_extra_header(message, size);
}

struct ifinfomsg *rtnl_begin_link(struct rtnl_request *request, u16 type, u32 ifindex)
{
	struct ifinfomsg *header = rtnl_begin(request, type, NLM_F_ACK, sizeof(*header));

	header->ifi_index = ifindex;
	return header;
}

struct rtnl_kind rtnl_kind_start(struct rtnl_request *request, const char *kind)
{
	struct nlattr *info = mnl_attr_nest_start(&request->message, IFLA_LINKINFO);

	mnl_attr_put_strz(&request->message, IFLA_INFO_KIND, kind);
	return (struct rtnl_kind){ info, mnl_attr_nest_start(&request->message, IFLA_INFO_DATA) };
}

void rtnl_kind_end(struct rtnl_request *request, struct rtnl_kind nests)
{
	mnl_attr_nest_end(&request->message, nests.data);
	mnl_attr_nest_end(&request->message, nests.info);
}

int netlink_ask(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t take, void *into)
{
	int result = MNL_CB_OK;

	if (mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
		return -1;
	while (result == MNL_CB_OK) {
		int len = mnl_socket_recvfrom(socket, incoming, sizeof(incoming)), left = len;

		if (len < 0)
			return -1;
		/* libmnl would leave such a dump half read. The change that disturbed it brings another look anyway. */
		for (struct nlmsghdr *one = (void *)incoming; mnl_nlmsg_ok(one, left); one = mnl_nlmsg_next(one, &left))
			one->nlmsg_flags &= ~NLM_F_DUMP_INTR;
		result = mnl_cb_run(incoming, len, 0, 0, take, into);
	}
	return result == MNL_CB_STOP ? 0 : -1;
}

int rtnl_ask(struct rtnl_request *request, mnl_cb_t take, void *into)
{
	requests = requests ?: mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	return requests ? netlink_ask(requests, &request->message, take, into) : -1;
}

struct mnl_socket *genl_open(void)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_GENERIC, SOCK_CLOEXEC);

	/* Without NETLINK_CAP_ACK an error would quote the request, which may hold a key. */
	if (!socket || !mnl_socket_setsockopt(socket, NETLINK_CAP_ACK, &(int){ 1 }, sizeof(int)))
		return socket;
	mnl_socket_close(socket);
	return NULL;
}

struct nlmsghdr *genl_put_header(void *bytes, u16 family, u8 version, u8 command, u16 flags)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(bytes);
	struct genlmsghdr *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));

	message->nlmsg_type = family;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	*header = (struct genlmsghdr){ .cmd = command, .version = version };
	return message;
}

static int take_family(const struct nlmsghdr *message, void *number)
{
	const struct nlattr *found = rtnl_attribute(message, sizeof(struct genlmsghdr), CTRL_ATTR_FAMILY_ID);

	if (found)
		*(u16 *)number = mnl_attr_get_u16(found);
	return MNL_CB_OK;
}

int genl_find_family(struct mnl_socket *socket, const char *name, u16 *number)
{
	struct rtnl_request request = {};

	mnl_attr_put_strz(genl_put_header(&request, GENL_ID_CTRL, 1, CTRL_CMD_GETFAMILY, NLM_F_ACK),
			  CTRL_ATTR_FAMILY_NAME, name);
	return netlink_ask(socket, &request.message, take_family, number);
}

int genl_begin(struct rtnl_request *request, const char *family, u8 version, u8 command)
{
	u16 number = 0;

	generic = generic ?: genl_open();
	if (!generic)
		return -1;
	if (genl_find_family(generic, family, &number)) {
		errno = errno == ENOENT ? EOPNOTSUPP : errno;
		return -1;
	}
	genl_put_header(memset(request, 0, sizeof(*request)), number, version, command, NLM_F_ACK);
	return 0;
}

int genl_ask_for(struct rtnl_request *request, mnl_cb_t take, void *into)
{
	return netlink_ask(generic, &request->message, take, into);
}

int genl_ask(struct rtnl_request *request)
{
	return genl_ask_for(request, NULL, NULL);
}

static const struct nlattr *find(const void *start, size_t len, u16 type)
{
	const char *end = (const char *)start + len;

	for (const struct nlattr *one = start; mnl_attr_ok(one, end - (const char *)one); one = mnl_attr_next(one))
		if (mnl_attr_get_type(one) == type)
			return one;
	return NULL;
}

const struct nlattr *rtnl_attribute(const struct nlmsghdr *message, size_t size, u16 type)
{
	return find(mnl_nlmsg_get_payload_offset(message, size), mnl_nlmsg_get_payload_len(message) - MNL_ALIGN(size),
		    type);
}

const struct nlattr *rtnl_nested(const struct nlattr *nest, u16 type)
{
	return nest ? find(mnl_attr_get_payload(nest), mnl_attr_get_payload_len(nest), type) : NULL;
}
