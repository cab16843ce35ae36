// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Firewalls and NAT. They see a host's and a delegate's own traffic without its tags, so only two kinds of packet
 * matter: those that this machine forwards, and those of the control channel, which hopperd tags itself.
 */
#include <stdlib.h>

#include "hopperctl/doctor/capture.h"
#include "hopperctl/doctor/doctor.h"
#include "hopperctl/doctor/ruleset.h"

enum { HOOKS = 3 };

struct path {
	const char *packets;
	const char *hooks[HOOKS]; /* the first is where connection tracking sees them */
	const char *state;
	bool is_ipv6;
	bool is_routed; /* or passes the IP hooks for another reason */
	bool is_bridged;
	enum grade worst;
};

/* Read once, for both checks. */
static struct {
	bool is_read;
	struct ruleset ruleset;
	struct probe probe;
	struct path paths[4];
	u32 path_count;
} seen;

static bool starts_with(const char *path, const char *characters)
{
	char *text = capture_file(path, NULL);
	bool found = text && *text && strchr(characters, *text);

	free(text);
	return found;
}

static void add_transit(const struct exam *exam, bool is_ipv6)
{
	bool routes =
		starts_with(is_ipv6 ? "/proc/sys/net/ipv6/conf/all/forwarding" : "/proc/sys/net/ipv4/ip_forward", "12");
	bool bridges = false;

	for_each_link(link, &exam->links)
		bridges |= link_is(link, "bridge") && use_of(exam, link) & (USE_ABOVE | USE_POSSIBLE);
	if (bridges)
		routes |=
			starts_with(text_of("/proc/sys/net/bridge/bridge-nf-call-ip%stables", is_ipv6 ? "6" : ""), "1");
	if (routes || bridges)
		seen.paths[seen.path_count++] = (struct path){ "the tagged packets that this machine forwards",
							       { "prerouting", "forward", "postrouting" },
							       "new",
							       is_ipv6,
							       routes,
							       bridges,
							       PROBLEM };
}

/* A controller needs no keys in the kernel, and then only its raw socket for our protocol shows that it is here. */
static bool is_controller(const struct exam *exam, const struct hopper_controller *controller)
{
	struct interface_names holders = {};
	struct hopper_address address = {};
	char *sockets;
	bool found;

	if (controller) {
		address.family = controller->family;
		memcpy(address.bytes, controller->address, sizeof(address.bytes));
		return !host_holders(&address, 1, false, (struct hopper_records){}, &holders) && holders.count;
	}
	sockets = exam->summary ? NULL : capture_file("/proc/net/raw", NULL);
	found = sockets && strstr(sockets, text_of(":%04X ", HOPPER_IP_PROTOCOL));
	free(sockets);
	return found;
}

/* A node's own call lets the answer in, but a controller is called by strangers. */
static void add_control(const struct exam *exam, const struct hopper_controller *controller)
{
	bool is_called = is_controller(exam, controller);
	struct path path = { .is_ipv6 = controller && controller->family == HOPPER_IPV6,
			     .is_routed = true,
			     .worst = exam->enrolled || is_called ? PROBLEM : WARNING };

	path.packets = "the control channel's packets on their way out";
	path.hooks[0] = "output";
	path.hooks[1] = "postrouting";
	path.state = is_called ? "established" : "new";
	seen.paths[seen.path_count++] = path;

	path.packets = "the control channel's packets on their way in";
	path.hooks[0] = "prerouting";
	path.hooks[1] = "input";
	path.state = is_called ? "new" : "established";
	seen.paths[seen.path_count++] = path;
}

static void look(const struct exam *exam)
{
	const struct hopper_controller *controller = control_peer(exam);
	struct probe *probe = &seen.probe;
	struct ifaddrs *addresses;

	if (seen.is_read)
		return;
	seen.is_read = true;
	probe->addresses = getifaddrs(&addresses) ? NULL : addresses;
	probe->interfaces = grow(NULL, exam->links.count, sizeof(*probe->interfaces));
	for_each_link(link, &exam->links)
		if (use_of(exam, link) & USE_TAGGED)
			probe->interfaces[probe->interface_count++] = link->name;
	/* A router with no keys may still lie on the path. */
	for (int is_ipv6 = 0; is_ipv6 < 2; is_ipv6++)
		if (exam->node.forwards || (!exam->summary && probe->interface_count > 1))
			add_transit(exam, is_ipv6);
	if (controller || !exam->summary)
		add_control(exam, controller);
	if (seen.path_count)
		ruleset_read(&seen.ruleset);
}

static bool lies_on(const struct chain *chain, const struct path *path, int hooks)
{
	if (!strcmp(chain->family, "bridge") ?
		    !path->is_bridged :
		    !path->is_routed ||
			    (strcmp(chain->family, "inet") && strcmp(chain->family, path->is_ipv6 ? "ip6" : "ip")))
		return false;
	for (int i = 0; chain->hook && i < hooks && path->hooks[i]; i++)
		if (!strcasecmp(chain->hook, path->hooks[i]))
			return true;
	return false;
}

static struct probe probe_for(const struct path *path)
{
	const struct ruleset *ruleset = &seen.ruleset;
	struct probe probe = seen.probe;

	probe.is_ipv6 = path->is_ipv6;
	probe.state = path->state;
	for (const struct chain *chain = ruleset->chains; chain < ruleset->chains + ruleset->count; chain++)
		if (lies_on(chain, path, 1) && ruleset_walk(ruleset, chain, &probe, 1 << UNTRACK).share == ALL)
			probe.state = "untracked";
	return probe;
}

static bool is_met(struct fate fate)
{
	return fate.share != NONE && fate.accepted < SOME;
}

static const char *culprit_of(const struct chain *start, const struct fate *fate)
{
	const char *place =
		text_of("chain %s (%s, table %s %s)", fate->chain->name, start->tool, start->family, start->table);

	return fate->rule ? text_of("'%s' in %s", fate->rule->text, place) : text_of("the policy of %s", place);
}

static const char *admit_command(const struct chain *chain)
{
	if (strcmp(chain->tool, "nft"))
		return text_of("%s -t %s -I %s -p %d -j ACCEPT", chain->tool, chain->table, chain->name,
			       HOPPER_IP_PROTOCOL);
	return text_of("nft insert rule %s %s %s meta l4proto %d accept", chain->family, chain->table, chain->name,
		       HOPPER_IP_PROTOCOL);
}

/* An exception in the NAT chain would not do: connection tracking goes on translating the flows that it has seen. */
static const char *untrack_command(const struct chain *chain, const struct path *path)
{
	const char *hook = path->hooks[0];

	if (strcmp(chain->tool, "nft"))
		return text_of("%s -t raw -I %s -p %d -j CT --notrack", chain->tool,
			       strcmp(hook, "output") ? "PREROUTING" : "OUTPUT", HOPPER_IP_PROTOCOL);
	return text_of("nft 'add table inet hopper; add chain inet hopper %s { type filter hook %s priority raw; }; "
		       "add rule inet hopper %s meta l4proto %d notrack'",
		       hook, hook, hook, HOPPER_IP_PROTOCOL);
}

/* A firewall that lets the packets in by their tracked state would drop them once they have none. */
static const char *nat_fix(const struct chain *culprit, const struct path *translated)
{
	const struct ruleset *ruleset = &seen.ruleset;
	const char *fix = untrack_command(culprit, translated);

	for (const struct path *path = seen.paths; path < seen.paths + seen.path_count; path++) {
		struct probe now = probe_for(path), then = now;

		then.state = strcmp(path->hooks[0], translated->hooks[0]) ? now.state : "untracked";
		for (const struct chain *chain = ruleset->chains; chain < ruleset->chains + ruleset->count; chain++)
			if (lies_on(chain, path, HOOKS) && !is_met(ruleset_walk(ruleset, chain, &now, 1 << DROP)) &&
			    is_met(ruleset_walk(ruleset, chain, &then, 1 << DROP)) &&
			    !strstr(fix, admit_command(chain)))
				fix = text_of("%s && %s", admit_command(chain), fix);
	}
	return fix;
}

static void tell(struct exam *exam, const struct path *path, const struct chain *chain, const struct fate *fate,
		 bool is_nat)
{
	static const char *const verbs[2][2] = { { "may drop", "drops" },
						 { "may rewrite", "is NAT on the path: it rewrites" } };
	bool is_sure = fate->share >= SOME && fate->accepted == NONE;

	finding(exam, is_sure ? path->worst : WARNING, is_nat ? nat_fix(chain, path) : admit_command(chain),
		"%s %s %s%s (protocol %d%s)%s%s", culprit_of(chain, fate), verbs[is_nat][is_sure],
		fate->share == SOME ? "some of " : "", path->packets, HOPPER_IP_PROTOCOL,
		path->is_ipv6 ? " over IPv6" : "", is_nat ? ", which then fail as bad_tag" : "",
		fate->accepted ? text_of(", unless '%s' takes them first", fate->accepted_by->text) : "");
}

static void examine(struct exam *exam, bool is_nat, const char *all_well)
{
	const struct ruleset *ruleset = &seen.ruleset;
	bool *told;

	look(exam);
	told = memset(grow(NULL, ruleset->count, sizeof(*told)), 0, ruleset->count);
	for (const struct path *path = seen.paths; path < seen.paths + seen.path_count; path++) {
		struct probe probe = probe_for(path);
		/* Masquerading leaves our own address as it is. */
		u32 actions = !is_nat ? 1 << DROP : 1 << TRANSLATE | (path->hooks[HOOKS - 1] ? 1 << MASQUERADE : 0);

		/* Only the first packet of a tracked flow passes the NAT chains. A channel to come has no address yet.
		 */
		if (is_nat && (strcmp(probe.state, "new") || path->worst != PROBLEM))
			continue;
		for (const struct chain *chain = ruleset->chains; chain < ruleset->chains + ruleset->count; chain++) {
			struct fate fate;

			if (told[chain - ruleset->chains] || !lies_on(chain, path, HOOKS))
				continue;
			fate = ruleset_walk(ruleset, chain, &probe, actions);
			if (!is_met(fate))
				continue;
			tell(exam, path, chain, &fate, is_nat);
			told[chain - ruleset->chains] = true;
		}
	}
	free(told);
	if (ruleset_missing)
		finding(exam, WARNING, strcmp(ruleset_missing, "nft") ? "apt install iptables" : "apt install nftables",
			"cannot look at all the rules: %s is missing, or failed", ruleset_missing);
	else if (!seen.path_count)
		finding(exam, OK, NULL, "no tagged packet passes this machine's rules");
	else if (nothing_found(exam))
		finding(exam, OK, NULL, "%s", all_well);
}

void check_firewall(struct exam *exam)
{
	examine(exam, false, "nothing was found that blocks IP protocol " HOPPER_IP_PROTOCOL_TEXT);
}

void check_nat(struct exam *exam)
{
	examine(exam, true, "no rule rewrites tagged packets");
}

/* The module then takes what a bridge only passes on for packets that have come to the host. */
void check_bridges(struct exam *exam)
{
	const struct host *host = &exam->node.host;
	bool calls = starts_with("/proc/sys/net/bridge/bridge-nf-call-iptables", "1") ||
		     starts_with("/proc/sys/net/bridge/bridge-nf-call-ip6tables", "1");

	for_each_link(bridge, &exam->links) {
		u32 ports = 0;

		if (!calls || !host->has_keys || host->backend != &module_backend || !link_is(bridge, "bridge") ||
		    !(use_of(exam, bridge) & USE_OUTSIDE))
			continue;
		for_each_link(port, &exam->links)
			ports += port->master == bridge->index;
		if (ports > 1)
			finding(exam, exam->node.forwards ? WARNING : PROBLEM,
				"cd /proc/sys/net/bridge && echo 0 | tee bridge-nf-call-iptables bridge-nf-call-ip6tables",
				"br_netfilter shows the module what %s passes between its ports, so %s", bridge->name,
				exam->node.forwards ? "this host's multicast groups lose their tags there" :
						      "packets for other machines are dropped there");
	}
	if (nothing_found(exam))
		finding(exam, OK, NULL, "br_netfilter is not in the way");
}
