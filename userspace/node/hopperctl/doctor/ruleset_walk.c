// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "protocol.h"
#include "hopperctl/doctor/ruleset.h"

#define SEPARATORS ","

/* The kernel's limit on jumps, and ours on the work for a ruleset whose jumps fan out. */
enum { MAX_DEPTH = 16, MAX_STEPS = 1 << 22, VALUE_SIZE = 128 };

struct walk {
	const struct ruleset *ruleset;
	const struct probe *probe;
	u32 actions;
	u32 steps;
	enum share accepted;
	const struct rule *accepted_by;
	struct fate fate;
};

static bool next_value(const char **list, char value[VALUE_SIZE])
{
	int len;

	*list += strspn(*list, SEPARATORS);
	len = strcspn(*list, SEPARATORS);
	snprintf(value, VALUE_SIZE, "%.*s", len, *list);
	*list += len;
	return len;
}

static bool is_our_protocol(const char *value)
{
	const struct protoent *named = getprotobynumber(HOPPER_IP_PROTOCOL);
	int first, last, found = sscanf(value, "%d-%d", &first, &last);

	if (found < 1)
		return named && !strcmp(value, named->p_name);
	return first <= HOPPER_IP_PROTOCOL && HOPPER_IP_PROTOCOL <= (found == 2 ? last : first);
}

static bool has_value(const struct condition *condition, const char *wanted)
{
	const char *list = condition->values;
	char value[VALUE_SIZE];

	while (next_value(&list, value)) {
		char *last = value + strlen(value) - 1;

		/* The wildcard of iptables. */
		if (*last == '+')
			*last = '*';
		if (condition->subject == PROTOCOL  ? is_our_protocol(value) :
		    condition->subject == INTERFACE ? !fnmatch(value, wanted, 0) :
						      !strcasecmp(value, wanted))
			return true;
	}
	return false;
}

static enum share interface_share(const struct probe *probe, const struct condition *condition)
{
	u32 count = 0;

	for (u32 i = 0; i < probe->interface_count; i++)
		count += has_value(condition, probe->interfaces[i]);
	return !count ? NONE : count == probe->interface_count ? ALL : SOME;
}

static const u8 *bytes_of(const struct sockaddr *address)
{
	return address->sa_family == AF_INET ? (const u8 *)&((const struct sockaddr_in *)address)->sin_addr :
					       (const u8 *)&((const struct sockaddr_in6 *)address)->sin6_addr;
}

static bool is_used(const struct probe *probe, const char *label)
{
	size_t len = strcspn(label, ":");

	for (u32 i = 0; i < probe->interface_count; i++)
		if (strlen(probe->interfaces[i]) == len && !strncmp(probe->interfaces[i], label, len))
			return true;
	return false;
}

/* A node does not know the policy's addresses, so a prefix is judged by the interface whose network it meets. */
static enum share prefix_share(const struct probe *probe, char *prefix)
{
	int family = probe->is_ipv6 ? AF_INET6 : AF_INET, size = probe->is_ipv6 ? 16 : 4, len;
	const char *address = strsep(&prefix, "/");
	enum share share = UNKNOWN;
	u8 bytes[16];

	if (inet_pton(family, address, bytes) != 1)
		return UNKNOWN;
	len = prefix ? atoi(prefix) : 8 * size;
	for (const struct ifaddrs *own = probe->addresses; len && own; own = own->ifa_next) {
		bool meets = true, within = true;

		if (!own->ifa_addr || !own->ifa_netmask || own->ifa_addr->sa_family != family)
			continue;
		for (int i = 0; i < size; i++) {
			u8 mask = 0xff00 >> MIN(MAX(len - 8 * i, 0), 8), own_mask = bytes_of(own->ifa_netmask)[i];

			meets &= !((bytes[i] ^ bytes_of(own->ifa_addr)[i]) & mask & own_mask);
			within &= !(own_mask & ~mask);
		}
		if (meets && is_used(probe, own->ifa_name))
			return SOME;
		if (meets && within)
			share = NONE;
	}
	return len ? share : ALL;
}

static enum share address_share(const struct probe *probe, const char *list)
{
	enum share share = NONE;
	char value[VALUE_SIZE];

	while (next_value(&list, value)) {
		enum share one = prefix_share(probe, value);

		share = MAX(share, one);
	}
	return share;
}

static enum share plain_share(const struct probe *probe, const struct condition *condition)
{
	if (condition->subject != PORTS && (!*condition->values || *condition->values == '@'))
		return UNKNOWN;
	switch (condition->subject) {
	case PROTOCOL:
		return has_value(condition, NULL) ? ALL : NONE;
	case STATE:
		return has_value(condition, probe->state) ? ALL : NONE;
	case FAMILY:
		return has_value(condition, probe->is_ipv6 ? "ip6" : "ip") ||
				       has_value(condition, probe->is_ipv6 ? "ipv6" : "ipv4") ?
			       ALL :
			       NONE;
	case INTERFACE:
		return interface_share(probe, condition);
	case ADDRESS:
		return address_share(probe, condition->values);
	case PORTS:
		return NONE;
	default:
		return UNKNOWN;
	}
}

static bool names_our_protocol(const struct rule *rule)
{
	for (const struct condition *one = rule->conditions; one < rule->conditions + rule->count; one++)
		if (one->subject == PROTOCOL && !one->negated && has_value(one, NULL))
			return true;
	return false;
}

static enum share share_of(const struct probe *probe, const struct rule *rule)
{
	enum share least = ALL;

	for (const struct condition *one = rule->conditions; one < rule->conditions + rule->count; one++) {
		enum share share = plain_share(probe, one);

		if (one->negated && (share == NONE || share == ALL))
			share = share == NONE ? ALL : NONE;
		/* To shut an address out is the owner's choice, and nothing to do with tags. */
		if (one->subject == ADDRESS && share == SOME && rule->action == DROP && !names_our_protocol(rule))
			share = UNKNOWN;
		least = MIN(least, share);
	}
	return least;
}

static const struct chain *target_of(const struct ruleset *ruleset, const struct chain *from, const char *name)
{
	for (struct chain *chain = ruleset->chains; chain < ruleset->chains + ruleset->count; chain++) {
		if (chain->table == from->table && !strcmp(chain->name, name)) {
			ruleset_read_chain(chain);
			return chain;
		}
	}
	return NULL;
}

static void note(struct walk *walk, const struct chain *chain, const struct rule *rule, enum share share)
{
	/* Firewalls are full of drops for odd packets, such as those with a bad source. */
	if (share == UNKNOWN && rule && rule->action == DROP && !names_our_protocol(rule))
		return;
	if (share > walk->fate.share)
		walk->fate = (struct fate){ share, chain, rule, walk->accepted, walk->accepted_by };
}

/* `reach` is the share of packets that get here. Returns whether any of them can come back. */
static bool walk_chain(struct walk *walk, const struct chain *chain, enum share reach, int depth)
{
	bool some_left = false;

	for (u32 i = 0; chain && depth < MAX_DEPTH && i < chain->count && walk->steps++ < MAX_STEPS; i++) {
		const struct rule *rule = &chain->rules[i];
		enum share own = share_of(walk->probe, rule), share = MIN(own, reach);
		bool leaves = rule->action == RETURN;

		if (own == NONE)
			continue;
		if (walk->actions >> rule->action & 1) {
			note(walk, chain, rule, share);
		} else if (rule->action == JUMP || rule->action == GOTO) {
			const struct chain *target = target_of(walk->ruleset, chain, rule->target);
			bool back = walk_chain(walk, target, share, depth + 1);

			if (back && rule->action == JUMP)
				continue;
			leaves = back;
		} else if (rule->action == UNTRACK) {
			continue;
		} else if (rule->action == ACCEPT) {
			/* Whoever wrote a rule for this very protocol knew which packets they meant. */
			share = names_our_protocol(rule) ? MAX(share, SOME) : share;
			if (share > walk->accepted) {
				walk->accepted = share;
				walk->accepted_by = rule;
			}
		}
		some_left |= leaves;
		if (own == ALL)
			return some_left;
		if (leaves)
			reach = MIN(reach, own);
	}
	return true;
}

struct fate ruleset_walk(const struct ruleset *ruleset, const struct chain *start, const struct probe *probe,
			 u32 actions)
{
	struct walk walk = { .ruleset = ruleset, .probe = probe, .actions = actions };

	if (walk_chain(&walk, start, ALL, 0) && start->drops && actions >> DROP & 1)
		note(&walk, start, NULL, ALL);
	return walk.fate;
}
