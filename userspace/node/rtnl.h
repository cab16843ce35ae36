/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's routing netlink: requests, and news of links, addresses and routes. */
#ifndef HOPPER_RTNL_H
#define HOPPER_RTNL_H

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "platform.h"

struct rtnl_request {
	struct nlmsghdr message;
	u8 room[128];
};

/* Returns a descriptor that is readable when there is news. */
int rtnl_open(void);
/* Reads the news. Returns whether an interface, or what is on its link, may have changed. */
bool rtnl_changed(void);

/* Returns the zeroed header of `size` bytes that follows netlink's. */
void *rtnl_begin(struct rtnl_request *request, u16 type, u16 flags, size_t size);
/* Hands each message of the answer to `take`, which may be null and must make no request. Sets errno, says nothing. */
int rtnl_ask(struct rtnl_request *request, mnl_cb_t take, void *into);
/* An attribute after a message's header of `size` bytes, or within `nest`, which may be null. Null if it has none. */
const struct nlattr *rtnl_attribute(const struct nlmsghdr *message, size_t size, u16 type);
const struct nlattr *rtnl_nested(const struct nlattr *nest, u16 type);

#endif
