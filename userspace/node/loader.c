// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "loader.h"

#define LAST_BUNDLE "bundle"

static bool is_host(const struct hopper_summary *summary)
{
	return summary->epochs[0].receivers || summary->epochs[1].receivers;
}

static bool is_forwarder(const struct hopper_summary *summary)
{
	return summary->epochs[0].root_keys || summary->epochs[1].root_keys;
}

int node_open(struct node *node, const struct hopper_summary *next)
{
	int found;

	*node = (struct node){};
	if (module_open(&node->module, next && is_host(next)) || xdp_find_attached(&node->xdp))
		return -1;
	/* Pins belong to a mount namespace, so those that a plain host sees may be another node's. */
	if (!next && node->module.has_keys)
		next = &node->module.summary;
	if ((!next || is_forwarder(next)) && xdp_find_pinned(&node->xdp))
		return -1;
	found = forwarder_summary(&node->xdp, &node->forwarder);
	node->forwards = found > 0;
	return found < 0 ? -1 : 0;
}

void node_close(struct node *node)
{
	module_close(&node->module);
	xdp_close(&node->xdp);
}

static int check_succession(const char *path, const struct hopper_summary *old, const struct hopper_summary *new)
{
#define KEPT "; the keys in force stay (--force overrides)"
	switch (hopper_bundle_succession(old, new)) {
	case HOPPER_OTHER_DOMAIN:
		if (!strcmp(old->domain, new->domain))
			return fail("%s: foreign: it is from another domain that is also named \"%s\"" KEPT, path,
				    new->domain);
		return fail("%s: foreign: it is for domain \"%s\", and this node is in \"%s\"" KEPT, path, new->domain,
			    old->domain);
	case HOPPER_OTHER_NODE:
		return fail("%s: foreign: it is for node \"%s\", and this is \"%s\"" KEPT, path, new->node, old->node);
	case HOPPER_OLDER:
		return fail("%s: older: its serial is %" PRIu64 ", and this node has had %" PRIu64 KEPT, path,
			    new->serial, old->serial);
	default:
		return 0;
	}
}

static bool read_stored(const struct store *store, struct hopper_summary *summary)
{
	struct hopper_bundle last;
	struct buffer file;
	bool found =
		!buffer_read(&file, store->folder, LAST_BUNDLE) && !hopper_bundle_parse(&last, file.bytes, file.len);

	if (found)
		*summary = last.summary;
	buffer_wipe(&file);
	return found;
}

static int may_replace(const char *path, const struct node *node, const struct store *store,
		       const struct hopper_summary *new, enum loader_mode mode)
{
	struct hopper_summary last;

	if (node->module.has_keys && check_succession(path, &node->module.summary, new))
		return -1;
	if (node->forwards && check_succession(path, &node->forwarder, new))
		return -1;
	/* After a restart nothing is in force, yet an older bundle would still bring back what was revoked. */
	if (!read_stored(store, &last) || hopper_bundle_succession(&last, new) == HOPPER_SUCCEEDS)
		return 0;
	if (mode == LOAD_UNATTENDED || hopper_bundle_succession(&last, new) == HOPPER_OLDER)
		return check_succession(path, &last, new);
	warnx("warning: this replaces the bundle of \"%s\" in \"%s\" that %s held; give each node its own --state",
	      last.node, last.domain, store->path);
	return 0;
}

static int stop_host(struct module *module, const struct store *store)
{
	if (host_save_heads(module, store))
		warnx("warning: packets since the heads were last stored could be replayed once");
	return module_unload(module);
}

/* What can fail comes first, so that a node which is both host and forwarder changes as one. */
static int install(struct node *node, const struct store *store, const struct buffer *file,
		   const struct hopper_bundle *bundle, bool force)
{
	int prepared = NO_KEYS, result = 0;

	if (is_forwarder(&bundle->summary) || node->forwards) {
		if (!node->xdp.routers.count && xdp_create_maps(&node->xdp))
			return -1;
		prepared = forwarder_prepare(bundle);
		if (prepared < 0)
			return -1;
	}
	if (is_host(&bundle->summary))
		result = host_load(&node->module, store, file, &bundle->summary, force);
	else if (node->module.has_keys)
		result = stop_host(&node->module, store);
	if (prepared != NO_KEYS) {
		result = result ?: forwarder_swap(&node->xdp, prepared);
		close(prepared);
	}
	return result;
}

/* `node` is as it was before the load. */
static void warn_if_unprotected(const struct node *node, const struct hopper_summary *summary)
{
	struct interface_names before, after;
	struct module module;

	if (is_forwarder(summary) && !node->xdp.interface_count)
		warnx("warning: the XDP object is attached to no interface yet, so nothing is checked%s",
		      node->xdp.mounted ? "; under 'ip netns exec' pins do not last, so load again after attaching" :
					  "");
	if (!module_open(&module, false) && !host_interfaces(&node->module, &before) &&
	    !host_interfaces(&module, &after)) {
		if (is_host(summary) && !after.count)
			warnx("warning: no interface holds an address of \"%s\" yet", summary->node);
		for (u32 i = 0; i < before.count; i++)
			if (!interface_is_among(&after, before.names[i]))
				warnx("warning: %s holds no address of this bundle, and is no longer protected",
				      before.names[i]);
	}
	module_close(&module);
}

static int load_file(const char *state, const char *path, const struct buffer *file, enum loader_mode mode)
{
	struct hopper_bundle bundle;
	const char *error = hopper_bundle_parse(&bundle, file->bytes, file->len);
	struct store store;
	struct node node;
	int result;

	if (error)
		return fail("%s: %s; the keys in force stay", path, error);
	store_open(&store, state);
	result = node_open(&node, &bundle.summary);
	if (!result && mode != LOAD_FORCED)
		result = may_replace(path, &node, &store, &bundle.summary, mode);
	if (!result)
		result = install(&node, &store, file, &bundle, mode == LOAD_FORCED);
	if (!result) {
		if (store_write(&store, LAST_BUNDLE, file->bytes, file->len))
			warnx("warning: the keys are in force, but hopperd cannot bring them back after a restart");
		warn_if_unprotected(&node, &bundle.summary);
	}
	node_close(&node);
	store_close(&store);
	return result;
}

int loader_load(const char *state, const char *path, enum loader_mode mode)
{
	char last[PATH_MAX];
	struct buffer file;
	int result;

	snprintf(last, sizeof(last), "%s/" LAST_BUNDLE, state);
	path = path ?: last;
	if (buffer_read(&file, AT_FDCWD, path))
		return fail_errno("cannot read %s", path);
	result = load_file(state, path, &file, mode);
	buffer_wipe(&file);
	return result;
}

int loader_unload(const char *state)
{
	struct store store;
	struct node node;
	int result;

	store_open(&store, state);
	result = node_open(&node, NULL);
	if (!result && node.module.has_keys)
		result = stop_host(&node.module, &store);
	result = result ?: forwarder_swap(&node.xdp, NO_KEYS);
	if (!result && store.folder >= 0 && unlinkat(store.folder, LAST_BUNDLE, 0) && errno != ENOENT)
		result = fail_errno("cannot remove %s/" LAST_BUNDLE, state);
	node_close(&node);
	store_close(&store);
	return result;
}

int loader_save(const char *state)
{
	struct hopper_summary last;
	struct module module;
	struct store store;
	int result;

	store_open(&store, state);
	result = module_open(&module, false);
	if (!result && module.has_keys)
		result = host_save_heads(&module, &store) ?: host_needs_lease(&module);
	else if (!result && module.socket && read_stored(&store, &last) && is_host(&last))
		result = 1;
	module_close(&module);
	store_close(&store);
	return result;
}
