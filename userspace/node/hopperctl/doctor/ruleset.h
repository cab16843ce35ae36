/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* This network namespace's nftables and iptables rules, as far as they bear on a tagged packet. */
#ifndef HOPPER_RULESET_H
#define HOPPER_RULESET_H

#include <ifaddrs.h>

#include "platform.h"

enum subject { PROTOCOL, STATE, INTERFACE, ADDRESS, FAMILY, PORTS, OTHER };
enum action { GO_ON, ACCEPT, DROP, RETURN, JUMP, GOTO, MASQUERADE, TRANSLATE, UNTRACK };

enum { MAX_CONDITIONS = 16 };

struct condition {
	enum subject subject;
	bool negated;
	const char *values; /* between commas, such as 6,17; empty if they cannot be judged */
};

struct rule {
	const char *text;
	struct condition conditions[MAX_CONDITIONS];
	u32 count;
	enum action action;
	const char *target; /* of JUMP and GOTO */
};

struct chain {
	const char *tool; /* that edits it: nft, iptables-legacy and so on */
	const char *family, *table, *name;
	const char *hook; /* null unless packets start here */
	bool drops; /* by its policy */
	const char *prose; /* an nftables chain's table as nft prints it, until its rules have been read */
	struct rule *rules;
	u32 count;
};

/* It points into the listings, which are never freed. */
struct ruleset {
	struct chain *chains;
	u32 count;
};

/* The program that could not list its rules, or null. */
extern const char *ruleset_missing;

void ruleset_read(struct ruleset *ruleset);
/* A chain with no hook has no rules until this is called, since a firewall can have thousands that we never reach. */
void ruleset_read_chain(struct chain *chain);

/* How many tagged packets something holds for. UNKNOWN rests on what we cannot judge, such as a mark or a named set. */
enum share { NONE, UNKNOWN, SOME, ALL };

/* The tagged packets whose fate is asked for. */
struct probe {
	bool is_ipv6;
	const char *state; /* as connection tracking has it */
	const char **interfaces; /* those that they can use */
	u32 interface_count;
	const struct ifaddrs *addresses; /* the machine's */
};

struct fate {
	enum share share;
	const struct chain *chain;
	const struct rule *rule; /* null for the chain's policy */
	enum share accepted; /* by earlier rules */
	const struct rule *accepted_by;
};

/* Follows the packets from a chain with a hook, to the rule that most surely does one of `actions`, a bit for each. */
struct fate ruleset_walk(const struct ruleset *ruleset, const struct chain *start, const struct probe *probe,
			 u32 actions);

#endif
