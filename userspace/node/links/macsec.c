// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <endian.h>
#include <errno.h>
#include <net/if.h>
#include <linux/if_macsec.h>

#include "protocol.h"
#include "base/rtnl.h"
#include "links/macsec.h"

/* How far the foreign network may reorder frames. */
enum { REPLAY_WINDOW = 1024 };

static const struct {
	u8 add, update, remove;
} commands[] = {
	[MACSEC_SEND] = { MACSEC_CMD_ADD_TXSA, MACSEC_CMD_UPD_TXSA, MACSEC_CMD_DEL_TXSA },
	[MACSEC_RECEIVE] = { MACSEC_CMD_ADD_RXSA, MACSEC_CMD_UPD_RXSA, MACSEC_CMD_DEL_RXSA },
};

/* An SCI is a MAC address and a port. 0xfe sorts last, so a bridge keeps its own address when this one joins. */
static u64 sci_of(const struct macsec *device, u8 end)
{
	return htobe64(0xfeull << 56 | (u64)end << 48 | (u64)device->identifier << 16 | 1);
}

static int begin(struct rtnl_request *request, const struct macsec *device, enum macsec_direction direction, u8 command)
{
	struct nlattr *channel;

	if (genl_begin(request, MACSEC_GENL_NAME, MACSEC_GENL_VERSION, command))
		return -1;
	mnl_attr_put_u32(&request->message, MACSEC_ATTR_IFINDEX, device->ifindex);
	if (direction == MACSEC_RECEIVE) {
		channel = mnl_attr_nest_start(&request->message, MACSEC_ATTR_RXSC_CONFIG);
		mnl_attr_put_u64(&request->message, MACSEC_RXSC_ATTR_SCI, sci_of(device, !device->end));
		mnl_attr_nest_end(&request->message, channel);
	}
	return 0;
}

int macsec_create(struct macsec *device, const char *name, u32 lower)
{
	struct rtnl_request request;
	struct nlmsghdr *message = &request.message;
	u64 sci = sci_of(device, device->end);
	struct rtnl_kind kind;

	rtnl_begin(&request, RTM_NEWLINK, RTNL_CREATE, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(message, IFLA_IFNAME, name);
	mnl_attr_put_u32(message, IFLA_LINK, lower);
	/* The same after a reboot, so that the neighbour entries at the other end stay right. */
	mnl_attr_put(message, IFLA_ADDRESS, 6, &sci);
	kind = rtnl_kind_start(&request, "macsec");
	mnl_attr_put_u64(message, IFLA_MACSEC_SCI, sci);
	mnl_attr_put_u64(message, IFLA_MACSEC_CIPHER_SUITE, MACSEC_CIPHER_ID_GCM_AES_XPN_256);
	mnl_attr_put_u8(message, IFLA_MACSEC_ICV_LEN, MACSEC_STD_ICV_LEN);
	mnl_attr_put_u8(message, IFLA_MACSEC_INC_SCI, 1);
	mnl_attr_put_u8(message, IFLA_MACSEC_PROTECT, 1);
	mnl_attr_put_u8(message, IFLA_MACSEC_ENCRYPT, 1);
	mnl_attr_put_u8(message, IFLA_MACSEC_VALIDATION, MACSEC_VALIDATE_STRICT);
	mnl_attr_put_u8(message, IFLA_MACSEC_REPLAY_PROTECT, 1);
	mnl_attr_put_u32(message, IFLA_MACSEC_WINDOW, REPLAY_WINDOW);
	rtnl_kind_end(&request, kind);
	if (rtnl_ask(&request, NULL, NULL))
		return -1;
	device->ifindex = if_nametoindex(name);
	return begin(&request, device, MACSEC_RECEIVE, MACSEC_CMD_ADD_RXSC) ?: genl_ask(&request);
}

/* With no key, the association is named as inactive. */
static int change(const struct macsec *device, enum macsec_direction direction, u8 command, u8 association,
		  const struct macsec_key *key)
{
	struct rtnl_request request;
	struct nlmsghdr *message = &request.message;
	struct nlattr *nest;
	int result;

	if (begin(&request, device, direction, command))
		return -1;
	nest = mnl_attr_nest_start(message, MACSEC_ATTR_SA_CONFIG);
	mnl_attr_put_u8(message, MACSEC_SA_ATTR_AN, association);
	mnl_attr_put_u8(message, MACSEC_SA_ATTR_ACTIVE, !!key);
	if (key) {
		mnl_attr_put_u64(message, MACSEC_SA_ATTR_PN, 1);
		mnl_attr_put_u32(message, MACSEC_SA_ATTR_SSCI, htobe32(1 + (device->end ^ direction)));
		mnl_attr_put(message, MACSEC_SA_ATTR_KEY, sizeof(key->sak), key->sak);
		mnl_attr_put(message, MACSEC_SA_ATTR_SALT, sizeof(key->salt), key->salt);
		mnl_attr_put(message, MACSEC_SA_ATTR_KEYID, sizeof(key->name), key->name);
	}
	mnl_attr_nest_end(message, nest);
	result = genl_ask(&request);
	explicit_bzero(&request, sizeof(request));
	return result;
}

/* The kernel removes only what is inactive. */
static void forget(const struct macsec *device, enum macsec_direction direction, u8 association)
{
	if (!change(device, direction, commands[direction].update, association, NULL))
		change(device, direction, commands[direction].remove, association, NULL);
}

int macsec_install(const struct macsec *device, enum macsec_direction direction, u8 association,
		   const struct macsec_key *key)
{
	forget(device, direction, association);
	return change(device, direction, commands[direction].add, association, key);
}

void macsec_keep_only(const struct macsec *device, enum macsec_direction direction, u8 association)
{
	for (u8 other = 0; other < MACSEC_ASSOCIATIONS; other++)
		if (other != association)
			forget(device, direction, other);
}

static int take_sending(const struct nlmsghdr *message, void *association)
{
	const struct nlattr *info = rtnl_attribute(message, sizeof(struct ifinfomsg), IFLA_LINKINFO);
	const struct nlattr *found = rtnl_nested(rtnl_nested(info, IFLA_INFO_DATA), IFLA_MACSEC_ENCODING_SA);

	if (found)
		*(int *)association = mnl_attr_get_u8(found);
	return MNL_CB_OK;
}

int macsec_sending(const struct macsec *device)
{
	struct rtnl_request request;
	int association = -1;

	rtnl_begin_link(&request, RTM_GETLINK, device->ifindex);
	return rtnl_ask(&request, take_sending, &association) ?: association;
}

int macsec_send_with(const struct macsec *device, u8 association)
{
	struct rtnl_request request;
	struct rtnl_kind kind;

	rtnl_begin_link(&request, RTM_NEWLINK, device->ifindex);
	kind = rtnl_kind_start(&request, "macsec");
	mnl_attr_put_u8(&request.message, IFLA_MACSEC_ENCODING_SA, association);
	rtnl_kind_end(&request, kind);
	return rtnl_ask(&request, NULL, NULL);
}
