// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A flowtable forwards a connection's packets past every IP hook: ours would leave untagged, and forged ones come in.
 */
#include <linux/module.h>
#include <linux/rtnetlink.h>
#include <net/netfilter/nf_conntrack.h>
#include <net/netfilter/nf_flow_table.h>

#include "datapath.h"

#if IS_ENABLED(CONFIG_NF_FLOW_TABLE)

/* NAT has given it our address, or taken that away. */
static bool is_translated(const struct hopper_context *context, const struct nf_conn *connection)
{
	for (int direction = 0; direction < IP_CT_DIR_MAX; direction++)
		if (hopper_keyring_has_address(context->keyring, context->family,
					       (const u8 *)&connection->tuplehash[direction].tuple.dst.u3))
			return true;
	return false;
}

/* Of the marks for which nftables leaves a connection alone, this has the least effect: UDP never counts as assured. */
unsigned int hopper_bar_offload(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	enum ip_conntrack_info info;
	struct nf_conn *connection = nf_ct_get(skb, &info);
	struct hopper_context context;

	if (!connection || !nf_ct_is_confirmed(connection) || test_bit(IPS_NAT_CLASH_BIT, &connection->status))
		return NF_ACCEPT;
	context = hopper_context_of(node, state, state->in);
	if (is_translated(&context, connection) || hopper_is_protected(context.keyring, state->in) ||
	    hopper_is_protected(context.keyring, state->out))
		set_bit(IPS_NAT_CLASH_BIT, &connection->status);
	return NF_ACCEPT;
}

/* The connections themselves stay, and those that are not ours go back with their next packet. */
void hopper_end_offloads(struct net *net)
{
	typeof(nf_flow_table_cleanup) *clean_up = symbol_get(nf_flow_table_cleanup);
	struct net_device *dev;

	if (!clean_up)
		return;
	rtnl_lock();
	for_each_netdev(net, dev) clean_up(dev);
	rtnl_unlock();
	symbol_put(nf_flow_table_cleanup);
}

#else

unsigned int hopper_bar_offload(void *node, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return NF_ACCEPT;
}

void hopper_end_offloads(struct net *net)
{
}

#endif
