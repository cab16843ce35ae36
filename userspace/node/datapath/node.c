// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <unistd.h>

#include "datapath/node.h"
#include "datapath/relay_program.h"

int node_open(struct node *node, const struct hopper_summary *next)
{
	int found;

	*node = (struct node){};
	if (host_open(&node->host, next) || xdp_find_attached(&node->xdp))
		return -1;
	/* Pins belong to a mount namespace, so those that a plain host sees may be another node's. */
	if (!next && node->host.has_keys)
		next = &node->host.summary;
	if ((!next || hopper_is_forwarder(next)) && xdp_find_pinned(&node->xdp))
		return -1;
	found = forwarder_summary(&node->xdp, &node->forwarder);
	node->forwards = found > 0;
	return found < 0 ? -1 : 0;
}

void node_close(struct node *node)
{
	host_close(&node->host);
	xdp_close(&node->xdp);
}

const struct hopper_summary *node_summary(const struct node *node)
{
	return node->host.has_keys ? &node->host.summary : node->forwards ? &node->forwarder : NULL;
}

static void restrict_to(struct hopper_abilities *abilities, struct hopper_abilities most)
{
	abilities->records &= most.records;
	abilities->suites &= most.suites;
}

struct hopper_abilities node_abilities(const struct node *node)
{
	struct hopper_abilities abilities = HOPPER_OUR_ABILITIES;

	if (node->host.has_keys)
		restrict_to(&abilities, node->host.abilities);
	if (node->xdp.outdated)
		restrict_to(&abilities, HOPPER_FIRST_ABILITIES);
	return abilities;
}

int node_counters(const struct node *node, u64 *totals, u64 *would_drop)
{
	memcpy(totals, node->host.counters, sizeof(node->host.counters));
	memcpy(would_drop, node->host.would_drop, sizeof(node->host.would_drop));
	return forwarder_counters(&node->xdp, totals, would_drop);
}

static int check_succession(const struct load *load, const struct hopper_summary *old, const struct hopper_summary *new)
{
#define refuse(format, ...)                                                       \
	fail("%s: " format "; the keys in force stay%s", load->name, __VA_ARGS__, \
	     load->mode == LOAD_BY_HAND ? " (--force overrides)" : "")
	switch (hopper_bundle_succession(old, new)) {
	case HOPPER_OTHER_DOMAIN:
		if (!strcmp(old->domain, new->domain))
			return refuse("foreign: it is from another domain that is also named \"%s\"", new->domain);
		return refuse("foreign: it is for domain \"%s\", and this node is in \"%s\"", new->domain, old->domain);
	case HOPPER_OTHER_NODE:
		return refuse("foreign: it is for node \"%s\", and this is \"%s\"", new->node, old->node);
	case HOPPER_OLDER:
		if (load->may_be_older)
			return 0;
		return refuse("older: its serial is %" PRIu64 ", and this node has had %" PRIu64, new->serial,
			      old->serial);
	default:
		return 0;
	}
}

static int may_replace(const struct load *load, const struct node *node, const struct store *store,
		       const struct hopper_summary *new)
{
	enum hopper_succession succession;
	struct hopper_summary last;
	struct held good;

	if (node->host.has_keys && check_succession(load, &node->host.summary, new))
		return -1;
	if (node->forwards && check_succession(load, &node->forwarder, new))
		return -1;
	/* After a restart nothing is in force, yet an older bundle would still bring back what was revoked. */
	if (state_read_good(store, &good))
		return 0;
	last = good.bundle.summary;
	held_wipe(&good);
	succession = hopper_bundle_succession(&last, new);
	if (load->mode == LOAD_UNATTENDED || succession == HOPPER_SUCCEEDS || succession == HOPPER_OLDER)
		return check_succession(load, &last, new);
	warnx("warning: this replaces the bundle of \"%s\" in \"%s\" that %s held; give each node its own --state",
	      last.node, last.domain, store->path);
	return 0;
}

static int stop_host(struct host *host, const struct store *store)
{
	if (host_save_heads(host, store))
		warnx("warning: packets since the heads were last stored could be replayed once");
	return host->backend->unload(host);
}

/* What can fail comes first, so that a node which is both host and forwarder changes as one. */
static int install(struct node *node, const struct store *store, const struct held *held, const struct load *load)
{
	const struct hopper_summary *summary = &held->bundle.summary;
	int prepared = NO_KEYS, result = 0;

	if (hopper_is_forwarder(summary) ? objects_access == ACCESS_BY_ID || objects_access == ACCESS_BY_PIN :
					   node->forwards) {
		if (node->xdp.outdated && !hopper_can_read(&HOPPER_FIRST_ABILITIES, &held->bundle))
			return fail(
				"%s: the XDP program that is attached is too old for it: attach this release's, or restart hopperd; the keys in force stay",
				load->name);
		if (!node->xdp.sets[XDP_ROUTER].count && xdp_create_maps(&node->xdp))
			return -1;
		prepared = forwarder_prepare(&held->bundle);
		if (prepared < 0)
			return -1;
	}
	if (hopper_is_host(summary) || summary->is_delegate)
		result = host_load(&node->host, store, &held->file, summary, load->enrols,
				   load->mode == LOAD_FORCED || load->may_be_older);
	else if (node->host.has_keys)
		result = stop_host(&node->host, store);
	if (prepared != NO_KEYS) {
		result = result ?: forwarder_swap(&node->xdp, prepared);
		close(prepared);
	}
	return result;
}

/* `node` is as it was before the load. */
static void warn_if_unprotected(const struct node *node, const struct hopper_bundle *bundle, bool by_hand)
{
	const struct hopper_summary *summary = &bundle->summary;
	struct interface_names before, after;
	struct host host;

	if (by_hand && hopper_is_forwarder(summary) && !node->xdp.interface_count)
		warnx("warning: the XDP object is attached to no interface yet, so nothing is checked%s",
		      node->xdp.mounted ? "; under 'ip netns exec' pins do not last, so load again after attaching" :
					  "");
	if (!host_open(&host, NULL) && !host_interfaces(&node->host, (struct hopper_records){}, &before) &&
	    !host_interfaces(&host, bundle->settings, &after)) {
		if (hopper_is_host(summary) && !after.count)
			warnx("warning: no interface holds an address of \"%s\" yet", summary->node);
		for (u32 i = 0; i < before.count; i++)
			if (!interface_is_among(&after, before.names[i]))
				warnx("warning: %s holds no address of this bundle, and is no longer protected",
				      before.names[i]);
	}
	host_close(&host);
}

int node_load(const struct store *store, const struct held *held, const struct load *load)
{
	const struct hopper_summary *summary = &held->bundle.summary;
	struct node node;
	int result = node_open(&node, summary);

	if (!result && load->mode != LOAD_FORCED)
		result = may_replace(load, &node, store, summary);
	result = result ?: install(&node, store, held, load);
	if (!result && !node_summary(&node))
		relay_give_way(store, &held->bundle);
	if (!result)
		warn_if_unprotected(&node, &held->bundle, load->mode != LOAD_UNATTENDED);
	node_close(&node);
	return result;
}

int node_unload(struct node *node, const struct store *store)
{
	if (node->host.has_keys && stop_host(&node->host, store))
		return -1;
	return forwarder_swap(&node->xdp, NO_KEYS);
}
