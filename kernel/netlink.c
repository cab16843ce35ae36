// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The generic netlink family; common/netlink.h describes it. */
#include <net/genetlink.h>
#include <net/sock.h>

#include "crypto.h"
#include "inbound.h"
#include "node.h"

static struct genl_family family;

static const struct nla_policy policy[HOPPER_A_COUNT] = {
	[HOPPER_A_BUNDLE] = { .type = NLA_BINARY },
	[HOPPER_A_HEAD] = NLA_POLICY_EXACT_LEN(sizeof(struct hopper_stored_head)),
	[HOPPER_A_FORCE] = { .type = NLA_FLAG },
	[HOPPER_A_INSTANCE] = { .type = NLA_U16 },
	[HOPPER_A_LEASE_START] = { .type = NLA_U64 },
	[HOPPER_A_LEASE_END] = { .type = NLA_U64 },
	[HOPPER_A_BYPASS] = { .type = NLA_U32 },
};

/* Joins the bundle's pieces, and wipes them from the message even if that fails. */
static struct hopper_keyring *read_keyring(struct genl_info *info, struct nlattr *attributes, int attributes_len)
{
	struct nlattr *attribute;
	size_t len = 0, done = 0;
	u8 *bytes;
	int left;

	nla_for_each_attr(attribute, attributes, attributes_len, left)
		if (nla_type(attribute) == HOPPER_A_BUNDLE)
			len += nla_len(attribute);
	bytes = len > HOPPER_BUNDLE_MAX ? NULL : kvmalloc(len, GFP_KERNEL);
	nla_for_each_attr(attribute, attributes, attributes_len, left) {
		if (nla_type(attribute) != HOPPER_A_BUNDLE)
			continue;
		if (bytes)
			done += nla_memcpy(bytes + done, attribute, nla_len(attribute));
		memzero_explicit(nla_data(attribute), nla_len(attribute));
	}
	if (!bytes)
		return ERR_PTR(len > HOPPER_BUNDLE_MAX ? -EFBIG : -ENOMEM);
	return hopper_keyring_create(bytes, len, &info->extack->_msg);
}

static const char *objection(struct hopper_node *node, const struct hopper_keyring *keyring,
			     const struct hopper_lease *lease, bool force)
{
	if (keyring->summary.is_delegate)
		return "the bundle is a delegate's, which runs in BPF";
	if (lease ? lease->start >= lease->end : !node)
		return "the first load needs a lease, and a lease must not be empty";
	if (!node)
		return NULL;
	if (lease && lease->start < node->lease.end)
		return "the lease does not follow the one in force";
	if (!force &&
	    hopper_bundle_succession(&hopper_node_keyring(node)->summary, &keyring->summary) != HOPPER_SUCCEEDS)
		return "the bundle is foreign, or older than the one in force";
	return NULL;
}

static int load(struct sk_buff *request, struct genl_info *info)
{
	struct nlattr *attributes = nlmsg_attrdata(info->nlhdr, GENL_HDRLEN), **given = info->attrs;
	int len = nlmsg_attrlen(info->nlhdr, GENL_HDRLEN), err;
	struct hopper_keyring *keyring = read_keyring(info, attributes, len);
	struct hopper_lease offered, *lease = NULL;
	struct net *net = genl_info_net(info);

	if (IS_ERR(keyring))
		return PTR_ERR(keyring);
	if (given[HOPPER_A_INSTANCE] && given[HOPPER_A_LEASE_START] && given[HOPPER_A_LEASE_END]) {
		offered.instance = nla_get_u16(given[HOPPER_A_INSTANCE]);
		offered.start = nla_get_u64(given[HOPPER_A_LEASE_START]);
		offered.end = nla_get_u64(given[HOPPER_A_LEASE_END]);
		lease = &offered;
	}
	info->extack->_msg = objection(hopper_node_of(net), keyring, lease, given[HOPPER_A_FORCE]);
	err = info->extack->_msg ? -EINVAL : hopper_node_load(net, keyring, lease, attributes, len);
	if (err)
		hopper_keyring_destroy(keyring);
	return err;
}

static bool put_keyring(struct sk_buff *reply, const struct hopper_keyring *keyring)
{
	const struct hopper_summary *summary = &keyring->summary;
	const struct hopper_abilities abilities = HOPPER_OUR_ABILITIES;
	const u8 stages[] = { summary->stage, summary->transit_stage };

	for (u32 i = 0; i < summary->epoch_count; i++)
		if (nla_put(reply, HOPPER_A_EPOCH, sizeof(summary->epochs[i]), &summary->epochs[i]))
			return false;
	for (u32 i = 0; i < summary->control_count; i++)
		if (nla_put(reply, HOPPER_A_CONTROL_EPOCH, sizeof(summary->control[i]), &summary->control[i]))
			return false;
	for (u32 i = 0; i < summary->address_count; i++)
		if (nla_put(reply, HOPPER_A_ADDRESS, sizeof(keyring->addresses[i]), &keyring->addresses[i]))
			return false;
	return !nla_put(reply, HOPPER_A_DOMAIN_ID, sizeof(summary->domain_id), summary->domain_id) &&
	       !nla_put_string(reply, HOPPER_A_DOMAIN, summary->domain) &&
	       !nla_put_string(reply, HOPPER_A_NODE, summary->node) &&
	       !nla_put_u64_64bit(reply, HOPPER_A_SERIAL, summary->serial, HOPPER_A_PAD) &&
	       !nla_put_u32(reply, HOPPER_A_MTU, summary->mtu) &&
	       !nla_put(reply, HOPPER_A_CONTROLLERS, sizeof(summary->controllers), &summary->controllers) &&
	       !nla_put(reply, HOPPER_A_RATES, sizeof(summary->legacy), &summary->legacy) &&
	       !nla_put(reply, HOPPER_A_STAGES, sizeof(stages), stages) &&
	       !nla_put(reply, HOPPER_A_ABILITIES, sizeof(abilities), &abilities) &&
	       !nla_put_u32(reply, HOPPER_A_ENCRYPTED, keyring->encrypted_flows) &&
	       !nla_put_u32(reply, HOPPER_A_UNREADY, summary->unready_count);
}

static bool put_node(struct sk_buff *reply, struct hopper_node *node)
{
	u64 bypass_left = max_t(s64, hopper_bypass_left(node), 0);
	struct hopper_counts total = {};
	int cpu, err;

	/* Samples before counters, so that a reader never has more of the first than of the second. */
	spin_lock_bh(&node->drops_lock);
	err = nla_put(reply, HOPPER_A_DROPS, sizeof(node->drops), &node->drops);
	spin_unlock_bh(&node->drops_lock);
	for_each_possible_cpu(cpu) {
		for (int i = 0; i < HOPPER_VERDICT_COUNT; i++) {
			total.packets[i] += READ_ONCE(per_cpu_ptr(node->counts, cpu)->packets[i]);
			total.would_drop[i] += READ_ONCE(per_cpu_ptr(node->counts, cpu)->would_drop[i]);
		}
	}
	return !err && !nla_put(reply, HOPPER_A_COUNTERS, sizeof(total.packets), total.packets) &&
	       !nla_put(reply, HOPPER_A_SPARED, sizeof(total.would_drop), total.would_drop) &&
	       !nla_put_u32(reply, HOPPER_A_BYPASS, DIV_ROUND_UP_ULL(bypass_left, NSEC_PER_SEC)) &&
	       !nla_put_u16(reply, HOPPER_A_INSTANCE, node->lease.instance) &&
	       !nla_put_u64_64bit(reply, HOPPER_A_LEASE_END, node->lease.end, HOPPER_A_PAD) &&
	       !nla_put_u64_64bit(reply, HOPPER_A_SEQUENCE, hopper_node_highest_sequence(node), HOPPER_A_PAD) &&
	       !nla_put_string(reply, HOPPER_A_DRIVERS, hopper_crypto_drivers());
}

static int get(struct sk_buff *request, struct genl_info *info)
{
	struct hopper_node *node = hopper_node_of(genl_info_net(info));
	struct sk_buff *reply;
	void *header;

	if (!node)
		return -ENODATA;
	reply = genlmsg_new(SZ_8K, GFP_KERNEL);
	if (!reply)
		return -ENOMEM;
	header = genlmsg_put_reply(reply, info, &family, 0, HOPPER_CMD_GET);
	if (!header || !put_keyring(reply, hopper_node_keyring(node)) || !put_node(reply, node)) {
		nlmsg_free(reply);
		return -EMSGSIZE;
	}
	genlmsg_end(reply, header);
	return genlmsg_reply(reply, info);
}

/* Where a dump of heads has come to. Flows and instances are only ever appended, so places stay valid. */
struct cursor {
	u32 epoch;
	u32 flow;
	u32 instance;
};

static bool put_flow_heads(struct sk_buff *reply, struct cursor *cursor, u32 epoch, struct hopper_inbound_flow *flow)
{
	struct hopper_stored_head head = { .flow = flow->flow };
	bool complete;

	hopper_put_be(32, head.epoch, epoch);
	spin_lock_bh(&flow->lock);
	for (; cursor->instance < flow->instance_count; cursor->instance++) {
		hopper_put_be(16, head.instance, flow->instances[cursor->instance]->number);
		hopper_put_be(64, head.sequence, flow->instances[cursor->instance]->window.head);
		if (nla_put(reply, HOPPER_A_HEAD, sizeof(head), &head))
			break;
	}
	complete = cursor->instance >= flow->instance_count;
	spin_unlock_bh(&flow->lock);
	return complete;
}

static void put_heads(struct sk_buff *reply, struct cursor *cursor, const struct hopper_keyring *keyring)
{
	for (; cursor->epoch < keyring->summary.epoch_count; cursor->epoch++, cursor->flow = 0) {
		const struct hopper_epoch *epoch = &keyring->epochs[cursor->epoch];
		struct hopper_inbound_flow *flow;
		u32 place = 0;

		list_for_each_entry_rcu(flow, &epoch->inbound->flows, list) {
			if (place++ < cursor->flow)
				continue;
			if (!put_flow_heads(reply, cursor, epoch->summary->number, flow))
				return;
			cursor->flow++;
			cursor->instance = 0;
		}
	}
}

static int dump_heads(struct sk_buff *reply, struct netlink_callback *callback)
{
	struct hopper_node *node = hopper_node_of(sock_net(callback->skb->sk));
	struct cursor *cursor = (struct cursor *)callback->ctx;
	void *header;

	if (!node)
		return -ENODATA;
	if (cursor->epoch >= hopper_node_keyring(node)->summary.epoch_count)
		return 0;
	header = genlmsg_put(reply, NETLINK_CB(callback->skb).portid, callback->nlh->nlmsg_seq, &family, NLM_F_MULTI,
			     HOPPER_CMD_HEADS);
	if (!header)
		return -EMSGSIZE;
	rcu_read_lock();
	put_heads(reply, cursor, hopper_node_keyring(node));
	rcu_read_unlock();
	genlmsg_end(reply, header);
	return reply->len;
}

/* Counters are only ever appended, so a place stays valid while the mark does. */
struct counter_cursor {
	u32 mark;
	u32 place;
	bool is_done;
};

static bool put_counters(struct sk_buff *reply, struct counter_cursor *cursor, struct hopper_flow_counters *counters)
{
	struct hopper_flow_counter *one;
	u32 place = 0;

	list_for_each_entry_rcu(one, &counters->all, list) {
		struct hopper_counter counter;

		if (place++ < cursor->place)
			continue;
		counter = (struct hopper_counter){ one->name,
						   { atomic64_read(&one->packets), atomic64_read(&one->bytes) } };
		if (nla_put(reply, HOPPER_A_FLOW_COUNTER, sizeof(counter), &counter))
			return false;
		cursor->place++;
	}
	return true;
}

static int dump_counters(struct sk_buff *reply, struct netlink_callback *callback)
{
	struct hopper_node *node = hopper_node_of(sock_net(callback->skb->sk));
	struct counter_cursor *cursor = (struct counter_cursor *)callback->ctx;
	struct hopper_flow_counters *counters;
	struct hopper_meter meter;
	void *header;

	if (cursor->is_done)
		return 0;
	if (!node)
		return -ENODATA;
	counters = hopper_node_counters(node);
	meter = (struct hopper_meter){ counters->mark, counters->began, atomic64_read(&counters->missed) };
	if (cursor->mark && cursor->mark != (u32)meter.mark)
		return -EAGAIN;
	cursor->mark = meter.mark;
	header = genlmsg_put(reply, NETLINK_CB(callback->skb).portid, callback->nlh->nlmsg_seq, &family, NLM_F_MULTI,
			     HOPPER_CMD_FLOW_COUNTERS);
	if (!header || nla_put(reply, HOPPER_A_METER, sizeof(meter), &meter))
		return -EMSGSIZE;
	rcu_read_lock();
	cursor->is_done = put_counters(reply, cursor, counters);
	rcu_read_unlock();
	genlmsg_end(reply, header);
	return reply->len;
}

static int unload(struct sk_buff *request, struct genl_info *info)
{
	hopper_node_unload(genl_info_net(info));
	return 0;
}

static int bypass(struct sk_buff *request, struct genl_info *info)
{
	struct hopper_node *node = hopper_node_of(genl_info_net(info));
	u64 seconds;

	if (GENL_REQ_ATTR_CHECK(info, HOPPER_A_BYPASS))
		return -EINVAL;
	seconds = nla_get_u32(info->attrs[HOPPER_A_BYPASS]);
	if (seconds > HOPPER_MAX_BYPASS)
		return -ERANGE;
	if (!node)
		return -ENODATA;
	atomic64_set(&node->bypass_until, seconds ? ktime_get_boottime_ns() + seconds * NSEC_PER_SEC : 0);
	return 0;
}

static const struct genl_small_ops commands[] = {
	{ .cmd = HOPPER_CMD_LOAD, .doit = load, .flags = GENL_ADMIN_PERM },
	{ .cmd = HOPPER_CMD_GET, .doit = get, .flags = GENL_ADMIN_PERM },
	{ .cmd = HOPPER_CMD_HEADS, .dumpit = dump_heads, .flags = GENL_ADMIN_PERM },
	{ .cmd = HOPPER_CMD_UNLOAD, .doit = unload, .flags = GENL_ADMIN_PERM },
	{ .cmd = HOPPER_CMD_BYPASS, .doit = bypass, .flags = GENL_ADMIN_PERM },
	{ .cmd = HOPPER_CMD_FLOW_COUNTERS, .dumpit = dump_counters, .flags = GENL_ADMIN_PERM },
};

static struct genl_family family __ro_after_init = {
	.name = HOPPER_GENL_NAME,
	.version = HOPPER_GENL_VERSION,
	.maxattr = HOPPER_A_COUNT - 1,
	.policy = policy,
	.netnsok = true,
	.module = THIS_MODULE,
	.small_ops = commands,
	.n_small_ops = ARRAY_SIZE(commands),
};

int __init hopper_netlink_init(void)
{
	return genl_register_family(&family);
}

void hopper_netlink_exit(void)
{
	genl_unregister_family(&family);
}
