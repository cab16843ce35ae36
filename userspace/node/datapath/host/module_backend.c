// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* hopper.ko, over generic netlink. */
#include <linux/genetlink.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/rtnl.h"
#include "datapath/host/backend.h"

/* An attribute's length has 16 bits. */
enum { BUNDLE_PIECE = 32768, MESSAGE_SIZE = 32768 };

static struct nlmsghdr *begin(const struct host *host, void *bytes, u8 command, u16 flags)
{
	return genl_put_header(bytes, host->family, HOPPER_GENL_VERSION, command, flags);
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
static int exchange(struct host *host, const struct nlmsghdr *request, mnl_attr_cb_t take, void *into)
{
	return netlink_ask(host->socket, request, take ? read_message : NULL, &(struct reader){ take, into });
}

static int command(struct host *host, enum hopper_command number, u16 flags, mnl_attr_cb_t take, void *into)
{
	u64 request[8];

	return exchange(host, begin(host, request, number, flags), take, into);
}

/* A newer module may send more than we know, and an older one less. */
static void copy(void *to, size_t size, const struct nlattr *attribute)
{
	memcpy(to, mnl_attr_get_payload(attribute), MIN(size, mnl_attr_get_payload_len(attribute)));
}

static int take_status(const struct nlattr *attribute, void *into)
{
#define FIELD(member) { offsetof(struct host, member), sizeof(((struct host *)NULL)->member) }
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
	struct host *host = into;
	struct hopper_summary *summary = &host->summary;

	if (type == HOPPER_A_EPOCH && summary->epoch_count < HOPPER_LIVE_EPOCHS)
		copy(&summary->epochs[summary->epoch_count++], sizeof(summary->epochs[0]), attribute);
	else if (type == HOPPER_A_CONTROL_EPOCH && summary->control_count < HOPPER_LIVE_EPOCHS)
		copy(&summary->control[summary->control_count++], sizeof(summary->control[0]), attribute);
	else if (type == HOPPER_A_ADDRESS && summary->address_count < HOPPER_MAX_ADDRESSES)
		copy(&host->addresses[summary->address_count++], sizeof(host->addresses[0]), attribute);
	else if (type == HOPPER_A_STAGES)
		copy(&summary->stage, sizeof(summary->stage) + sizeof(summary->transit_stage), attribute);
	else if (type < HOPPER_A_COUNT)
		copy((u8 *)host + fields[type].offset, fields[type].size, attribute);
	return MNL_CB_OK;
}

static int module_open(struct host *host, bool needed)
{
	if (!needed && access("/sys/module/" HOPPER_GENL_NAME, F_OK))
		return 0;
	host->socket = genl_open();
	if (!host->socket)
		return fail_errno("cannot open a netlink socket");
	if (genl_find_family(host->socket, HOPPER_GENL_NAME, &host->family)) {
		if (errno != ENOENT)
			return fail_errno("cannot find the hopper module");
		mnl_socket_close(host->socket);
		host->socket = NULL;
		return 0;
	}
	host->abilities = HOPPER_FIRST_ABILITIES;
	host->has_keys = !command(host, HOPPER_CMD_GET, NLM_F_ACK, take_status, host);
	return host->has_keys || errno == ENODATA ? 0 : fail_errno("cannot ask the hopper module");
}

static void put_pieces(struct nlmsghdr *request, u16 type, const struct buffer *buffer, size_t piece)
{
	for (size_t at = 0; at < buffer->len; at += piece)
		mnl_attr_put(request, type, MIN(piece, buffer->len - at), buffer->bytes + at);
}

static int module_load(struct host *host, const struct buffer *bundle, const struct lease *lease,
		       const struct buffer *heads, bool force)
{
	struct nlmsghdr *request;
	struct buffer message;
	int room, result = 0;

	if (buffer_reserve(&message))
		return -1;
	request = begin(host, message.bytes, HOPPER_CMD_LOAD, NLM_F_ACK);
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
	if (setsockopt(mnl_socket_get_fd(host->socket), SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)) ||
	    exchange(host, request, NULL, NULL))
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

static int module_get_heads(struct host *host, struct buffer *heads)
{
	if (buffer_reserve(heads))
		return -1;
	return command(host, HOPPER_CMD_HEADS, NLM_F_DUMP, take_head, heads) ?
		       fail_errno("cannot read the replay windows") :
		       0;
}

struct counted {
	struct hopper_meter *meter;
	struct buffer *counters;
};

static int take_counter(const struct nlattr *attribute, void *into)
{
	struct counted *counted = into;
	struct hopper_counter counter = {};

	if (mnl_attr_get_type(attribute) == HOPPER_A_METER)
		copy(counted->meter, sizeof(*counted->meter), attribute);
	if (mnl_attr_get_type(attribute) == HOPPER_A_FLOW_COUNTER && counted->counters->len <= HOPPER_BUNDLE_MAX) {
		copy(&counter, sizeof(counter), attribute);
		buffer_append(counted->counters, &counter, sizeof(counter));
	}
	return MNL_CB_OK;
}

static int module_get_counters(struct host *host, struct hopper_meter *meter, struct buffer *counters)
{
	struct counted counted = { meter, counters };

	/* The module of release 0.1.0 has no such command. */
	return command(host, HOPPER_CMD_FLOW_COUNTERS, NLM_F_DUMP, take_counter, &counted) && errno != EOPNOTSUPP ?
		       fail_errno("cannot read the flows' counters") :
		       0;
}

static int module_bypass(struct host *host, u32 seconds)
{
	u64 bytes[8];
	struct nlmsghdr *request = begin(host, bytes, HOPPER_CMD_BYPASS, NLM_F_ACK);

	mnl_attr_put_u32(request, HOPPER_A_BYPASS, seconds);
	return exchange(host, request, NULL, NULL) ? fail_errno("cannot set the module's bypass") : 0;
}

static int module_unload(struct host *host)
{
	return command(host, HOPPER_CMD_UNLOAD, NLM_F_ACK, NULL, NULL) ? fail_errno("cannot unload the keys") : 0;
}

const struct host_backend module_backend = {
	.name = "module",
	.crypto_label = "kernel crypto",
	.open = module_open,
	.load = module_load,
	.get_heads = module_get_heads,
	.get_counters = module_get_counters,
	.bypass = module_bypass,
	.unload = module_unload,
};
