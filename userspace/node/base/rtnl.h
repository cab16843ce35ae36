/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's routing netlink: requests, and news of links, addresses, routes, neighbours and filters. */
#ifndef HOPPER_RTNL_H
#define HOPPER_RTNL_H

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "platform.h"

struct rtnl_request {
	struct nlmsghdr message;
	u8 room[256];
};

struct rtnl_kind {
	struct nlattr *info, *data;
};

enum { NEWS_OF_HOOKS = 1, NEWS_OF_NEIGHBOURS = 2, NEWS_OF_ALL = 3 };
enum { RTNL_CREATE = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL };

/* Returns a descriptor that is readable when there is news. */
int rtnl_open(void);
/* Returns what may have changed. */
u32 rtnl_read_news(void);

/* Returns the zeroed header of `size` bytes that follows netlink's. */
void *rtnl_begin(struct rtnl_request *request, u16 type, u16 flags, size_t size);
/* Begins an acknowledged request about one interface. */
struct ifinfomsg *rtnl_begin_link(struct rtnl_request *request, u16 type, u32 ifindex);
/* Between these go the attributes that belong to a kind of interface. */
struct rtnl_kind rtnl_kind_start(struct rtnl_request *request, const char *kind);
void rtnl_kind_end(struct rtnl_request *request, struct rtnl_kind nests);
/* Hands each message of the answer to `take`, which may be null and must make no request. Sets errno, says nothing. */
int rtnl_ask(struct rtnl_request *request, mnl_cb_t take, void *into);
/* An attribute after a message's header of `size` bytes, or within `nest`, which may be null. Null if it has none. */
const struct nlattr *rtnl_attribute(const struct nlmsghdr *message, size_t size, u16 type);
const struct nlattr *rtnl_nested(const struct nlattr *nest, u16 type);

/* Commands to a family of generic netlink, whose module is loaded if need be. They set errno and say nothing. */
int genl_begin(struct rtnl_request *request, const char *family, u8 version, u8 command);
int genl_ask(struct rtnl_request *request);
int genl_ask_for(struct rtnl_request *request, mnl_cb_t take, void *into);
/* The same in parts, for a caller with a socket and larger messages of its own. */
struct mnl_socket *genl_open(void);
int genl_find_family(struct mnl_socket *socket, const char *name, u16 *number);
struct nlmsghdr *genl_put_header(void *bytes, u16 family, u8 version, u8 command, u16 flags);
int netlink_ask(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t take, void *into);

#endif
