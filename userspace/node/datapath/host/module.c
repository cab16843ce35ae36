// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/genetlink.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "datapath/host/bpf_backend.h"
#include "datapath/host/endpoint_keys.h"
#include "datapath/host/module.h"

/* An attribute's length has 16 bits. */
enum { BUNDLE_PIECE = 32768, MESSAGE_SIZE = 32768 };

static struct nlmsghdr *begin(void *bytes, u16 family, u8 command, u16 flags)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(bytes);
	struct genlmsghdr *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));

	message->nlmsg_type = family;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	header->cmd = command;
	header->version = HOPPER_GENL_VERSION;
	return message;
}

struct reader {
	mnl_attr_cb_t take;
	void *into;
};

static int read_message(const struct nlmsghdr *message, void *data)
{
	struct reader *reader = data;

	return mnl_attr_parse(message, sizeof(struct genlmsghdr), reader->take, reader->into);
}

/* Sends a request and hands each attribute of the answer to `take`. Sets errno and says nothing. */
static int exchange(struct module *module, const struct nlmsghdr *request, mnl_attr_cb_t take, void *into)
{
	static u8 answer[MESSAGE_SIZE] __attribute__((aligned(8)));
	struct reader reader = { take, into };
	int result = MNL_CB_OK;

	if (mnl_socket_sendto(module->socket, request, request->nlmsg_len) < 0)
		return -1;
	while (result == MNL_CB_OK) {
		ssize_t len = mnl_socket_recvfrom(module->socket, answer, sizeof(answer));

		result = len < 0 ? MNL_CB_ERROR : mnl_cb_run(answer, len, 0, 0, take ? read_message : NULL, &reader);
	}
	return result == MNL_CB_STOP ? 0 : -1;
}

static int command(struct module *module, enum hopper_command number, u16 flags, mnl_attr_cb_t take, void *into)
{
	u64 request[8];

	return exchange(module, begin(request, module->family, number, flags), take, into);
}

/* A newer module may send more than we know, and an older one less. */
static void copy(void *to, size_t size, const struct nlattr *attribute)
{
	memcpy(to, mnl_attr_get_payload(attribute), MIN(size, mnl_attr_get_payload_len(attribute)));
}

static int take_family(const struct nlattr *attribute, void *family)
{
	if (mnl_attr_get_type(attribute) == CTRL_ATTR_FAMILY_ID)
		copy(family, sizeof(u16), attribute);
	return MNL_CB_OK;
}

static int take_status(const struct nlattr *attribute, void *into)
{
#define FIELD(member) { offsetof(struct module, member), sizeof(((struct module *)NULL)->member) }
	static const struct {
		size_t offset, size;
	} fields[HOPPER_A_COUNT] = {
		[HOPPER_A_INSTANCE] = FIELD(instance),
		[HOPPER_A_LEASE_END] = FIELD(lease_end),
		[HOPPER_A_SEQUENCE] = FIELD(highest_sequence),
		[HOPPER_A_DOMAIN_ID] = FIELD(summary.domain_id),
		[HOPPER_A_DOMAIN] = FIELD(summary.domain),
		[HOPPER_A_NODE] = FIELD(summary.node),
		[HOPPER_A_SERIAL] = FIELD(summary.serial),
		[HOPPER_A_MTU] = FIELD(summary.mtu),
		[HOPPER_A_RATES] = FIELD(summary.legacy),
		[HOPPER_A_COUNTERS] = FIELD(counters),
		[HOPPER_A_DRIVERS] = FIELD(drivers),
		[HOPPER_A_CONTROLLERS] = FIELD(summary.controllers),
		[HOPPER_A_DROPS] = FIELD(drops),
		[HOPPER_A_SPARED] = FIELD(would_drop),
		[HOPPER_A_BYPASS] = FIELD(bypass_seconds),
		[HOPPER_A_UNREADY] = FIELD(summary.unready_count),
		[HOPPER_A_ABILITIES] = FIELD(abilities),
		[HOPPER_A_ENCRYPTED] = FIELD(encrypted_flows),
	};
	u16 type = mnl_attr_get_type(attribute);
	struct module *module = into;
	struct hopper_summary *summary = &module->summary;

	if (type == HOPPER_A_EPOCH && summary->epoch_count < HOPPER_LIVE_EPOCHS)
		copy(&summary->epochs[summary->epoch_count++], sizeof(summary->epochs[0]), attribute);
	else if (type == HOPPER_A_CONTROL_EPOCH && summary->control_count < HOPPER_LIVE_EPOCHS)
		copy(&summary->control[summary->control_count++], sizeof(summary->control[0]), attribute);
	else if (type == HOPPER_A_ADDRESS && summary->address_count < HOPPER_MAX_ADDRESSES)
		copy(&module->addresses[summary->address_count++], sizeof(module->addresses[0]), attribute);
	else if (type == HOPPER_A_STAGES)
		copy(&summary->stage, sizeof(summary->stage) + sizeof(summary->transit_stage), attribute);
	else if (type < HOPPER_A_COUNT)
		copy((u8 *)module + fields[type].offset, fields[type].size, attribute);
	return MNL_CB_OK;
}

int module_open(struct module *module, bool needed)
{
	u64 bytes[16];
	struct nlmsghdr *request = begin(bytes, GENL_ID_CTRL, CTRL_CMD_GETFAMILY, NLM_F_ACK);
	int on = 1;

	*module = (struct module){};
	if (bpf_backend_open(module))
		return 0;
	if (!needed && access("/sys/module/" HOPPER_GENL_NAME, F_OK))
		return 0;
	module->socket = mnl_socket_open2(NETLINK_GENERIC, SOCK_CLOEXEC);
	/* Otherwise an error would come back with the whole request, keys and all. */
	if (!module->socket || mnl_socket_setsockopt(module->socket, NETLINK_CAP_ACK, &on, sizeof(on)))
		return fail_errno("cannot open a netlink socket");
	mnl_attr_put_strz(request, CTRL_ATTR_FAMILY_NAME, HOPPER_GENL_NAME);
	if (exchange(module, request, take_family, &module->family)) {
		if (errno != ENOENT)
			return fail_errno("cannot find the hopper module");
		module_close(module);
		module->socket = NULL;
		return 0;
	}
	module->abilities = HOPPER_FIRST_ABILITIES;
	module->has_keys = !command(module, HOPPER_CMD_GET, NLM_F_ACK, take_status, module);
	return module->has_keys || errno == ENODATA ? 0 : fail_errno("cannot ask the hopper module");
}

void module_close(struct module *module)
{
	if (module->socket)
		mnl_socket_close(module->socket);
}

static void put_pieces(struct nlmsghdr *request, u16 type, const struct buffer *buffer, size_t piece)
{
	for (size_t at = 0; at < buffer->len; at += piece)
		mnl_attr_put(request, type, MIN(piece, buffer->len - at), buffer->bytes + at);
}

int module_load(struct module *module, const struct buffer *bundle, const struct lease *lease,
		const struct buffer *heads, bool force)
{
	struct nlmsghdr *request;
	struct buffer message;
	int room, result = 0;

	if (module->by_bpf)
		return bpf_backend_load(bundle, lease, heads);
	if (buffer_reserve(&message))
		return -1;
	request = begin(message.bytes, module->family, HOPPER_CMD_LOAD, NLM_F_ACK);
	put_pieces(request, HOPPER_A_BUNDLE, bundle, BUNDLE_PIECE);
	put_pieces(request, HOPPER_A_HEAD, heads, sizeof(struct hopper_stored_head));
	if (force)
		mnl_attr_put(request, HOPPER_A_FORCE, 0, "");
	if (lease) {
		mnl_attr_put_u16(request, HOPPER_A_INSTANCE, lease->instance);
		mnl_attr_put_u64(request, HOPPER_A_LEASE_START, lease->start);
		mnl_attr_put_u64(request, HOPPER_A_LEASE_END, lease->end);
	}
	message.len = request->nlmsg_len;

	/* One message, however large, is what makes the change atomic. */
	room = message.len + MESSAGE_SIZE;
	if (setsockopt(mnl_socket_get_fd(module->socket), SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)) ||
	    exchange(module, request, NULL, NULL))
		result =
			errno == EBADMSG ?
				fail("the module cannot read this bundle: reboot if it has been upgraded since it was loaded, or else build it with hopperctl's options") :
				fail_errno("the module refused the bundle");
	buffer_wipe(&message);
	return result;
}

static int take_head(const struct nlattr *attribute, void *into)
{
	struct buffer *heads = into;

	if (mnl_attr_get_type(attribute) == HOPPER_A_HEAD && heads->len <= HOPPER_BUNDLE_MAX) {
		copy(heads->bytes + heads->len, sizeof(struct hopper_stored_head), attribute);
		heads->len += sizeof(struct hopper_stored_head);
	}
	return MNL_CB_OK;
}

int module_get_heads(struct module *module, struct buffer *heads)
{
	if (module->by_bpf)
		return endpoint_keys_heads(heads);
	if (buffer_reserve(heads))
		return -1;
	return command(module, HOPPER_CMD_HEADS, NLM_F_DUMP, take_head, heads) ?
		       fail_errno("cannot read the replay windows") :
		       0;
}

int module_bypass(struct module *module, u32 seconds)
{
	u64 bytes[8];
	struct nlmsghdr *request = begin(bytes, module->family, HOPPER_CMD_BYPASS, NLM_F_ACK);

	if (module->by_bpf)
		return bpf_backend_bypass(seconds);
	mnl_attr_put_u32(request, HOPPER_A_BYPASS, seconds);
	return exchange(module, request, NULL, NULL) ? fail_errno("cannot set the module's bypass") : 0;
}

int module_unload(struct module *module)
{
	if (module->by_bpf)
		return bpf_backend_unload();
	return command(module, HOPPER_CMD_UNLOAD, NLM_F_ACK, NULL, NULL) ? fail_errno("cannot unload the keys") : 0;
}
