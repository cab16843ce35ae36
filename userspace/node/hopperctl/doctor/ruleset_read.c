// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reads listings. A word that it does not know becomes a condition on OTHER, so it never takes a rule for certain. */
#include <ctype.h>

#include "base/failure.h"
#include "hopperctl/doctor/ruleset.h"

enum { MAX_WORDS = 128 };

/* Each list has its words between spaces. */
static const struct {
	const char *words;
	enum subject subject;
} subjects[] = {
	{ " l4proto ip:protocol ip6:nexthdr -p ", PROTOCOL },
	{ " ct:state ct:status --ctstate --state ", STATE },
	{ " iif oif iifname oifname -i -o ", INTERFACE },
	{ " ip:saddr ip:daddr ip6:saddr ip6:daddr -s -d ", ADDRESS },
	{ " nfproto ether:type meta:protocol ", FAMILY },
	{ " tcp udp udplite th icmp icmpv6 igmp sctp dccp esp ah comp gre arp ", PORTS },
};

static const struct {
	const char *words;
	enum action action;
} actions[] = {
	{ " accept queue ACCEPT NFQUEUE ", ACCEPT },
	{ " drop reject DROP REJECT ", DROP },
	{ " return RETURN ", RETURN },
	{ " jump ", JUMP },
	{ " goto ", GOTO },
	{ " masquerade MASQUERADE ", MASQUERADE },
	{ " snat dnat redirect SNAT DNAT REDIRECT NETMAP ", TRANSLATE },
	{ " notrack NOTRACK --notrack ", UNTRACK },
};

static bool is_among(const char *list, const char *word)
{
	size_t len = strlen(word);

	for (const char *at = list; len && (at = strstr(at + 1, word));)
		if (at[-1] == ' ' && at[len] == ' ')
			return true;
	return false;
}

static enum subject subject_of(const char *word)
{
	for (size_t i = 0; i < sizeof(subjects) / sizeof(*subjects); i++)
		if (is_among(subjects[i].words, word))
			return subjects[i].subject;
	return OTHER;
}

static enum action action_of(const char *word)
{
	for (size_t i = 0; i < sizeof(actions) / sizeof(*actions); i++)
		if (is_among(actions[i].words, word))
			return actions[i].action;
	return GO_ON;
}

static char *copy_of(const char *text)
{
	return strcpy(grow(NULL, strlen(text), 1), text);
}

/* What is in quotes or braces stays one word. The rest of `words` is filled with "", so it is safe to look ahead. */
static void split(char *line, char *words[MAX_WORDS])
{
	for (int count = 0; count < MAX_WORDS; count++) {
		bool quoted = false;
		int depth = 0;

		line += strspn(line, " \t");
		words[count] = count < MAX_WORDS - 8 ? line : "";
		for (; *line && (quoted || depth || !isblank((u8)*line)); line++) {
			if (*line == '\\' && line[1])
				line++;
			else if (*line == '"')
				quoted = !quoted;
			else if (!quoted)
				depth += (*line == '{') - (*line == '}');
		}
		if (*line)
			*line++ = 0;
	}
}

static void add_condition(struct rule *rule, enum subject subject, bool negated, const char *values)
{
	if (rule->count < MAX_CONDITIONS)
		rule->conditions[rule->count++] = (struct condition){ subject, negated, values };
	else
		rule->conditions[MAX_CONDITIONS - 1].subject = OTHER;
}

static void add_rule(struct chain *chain, const struct rule *rule)
{
	if (rule->action == GO_ON)
		return;
	chain->rules = grow(chain->rules, chain->count, sizeof(*rule));
	chain->rules[chain->count++] = *rule;
}

static struct chain *add_chain(struct ruleset *ruleset, struct chain chain)
{
	ruleset->chains = grow(ruleset->chains, ruleset->count, sizeof(chain));
	ruleset->chains[ruleset->count] = chain;
	return &ruleset->chains[ruleset->count++];
}

/* Each element, such as `"eth0" : jump lan`, is a rule of its own, whose key is the last condition's value. */
static void add_verdict_map(struct chain *chain, struct rule rule, char *map)
{
	char *element, *words[MAX_WORDS];

	if (*map++ != '{' || !rule.count) {
		add_condition(&rule, OTHER, false, "");
		rule.action = ACCEPT;
		return add_rule(chain, &rule);
	}
	while ((element = strsep(&map, ",}"))) {
		char *colon = strstr(element, " : ");

		if (!colon)
			continue;
		split(colon + 2, words);
		*colon = 0;
		rule.conditions[rule.count - 1].values = element;
		rule.action = action_of(words[0]);
		rule.target = words[1];
		add_rule(chain, &rule);
	}
}

/* Reads one such as `ip saddr != 10.0.0.0/8`, and returns its last word. */
static char **read_nft_condition(struct rule *rule, char **word)
{
	char pair[32] = "";
	enum subject subject;
	bool negated;

	if (strlen(word[0]) + strlen(word[1]) + 1 < sizeof(pair))
		strcpy(stpcpy(stpcpy(pair, word[0]), ":"), word[1]);
	if (is_among(" ip ip6 ", *word))
		add_condition(rule, FAMILY, false, *word);
	subject = subject_of(pair);
	if (subject != OTHER || !strcmp(*word, "meta"))
		word++;
	if (subject == OTHER)
		subject = subject_of(*word);
	negated = !strcmp(word[1], "!=");
	/* A mask or a concatenation. */
	if (subject != PORTS && is_among(" . & ", word[1]))
		subject = OTHER;
	add_condition(rule, subject, negated && subject != PORTS, word[1 + negated]);
	return subject == OTHER || subject == PORTS || !strcmp(word[1], "vmap") ? word : word + 1 + negated;
}

static void add_nft_rule(struct chain *chain, const char *text, char **word, bool is_nested)
{
	struct rule rule = { .text = text };

	/* It is in a chain with no name, behind the conditions of an earlier line. */
	if (is_nested)
		add_condition(&rule, OTHER, false, "");
	for (; **word && rule.action == GO_ON; word++) {
		if (!strcmp(*word, "vmap"))
			return add_verdict_map(chain, rule, word[1]);
		if (!strcmp(*word, "xt")) {
			/* What iptables-nft has added and this nft cannot put in its own words. */
			char *name = strsep(&(char *){ word[2] + (*word[2] == '"') }, "\"");

			if (!strcmp(word[1], "target"))
				rule.action = action_of(name);
			else if (strcmp(name, "comment"))
				add_condition(&rule, OTHER, false, "");
			word += 2;
		} else if (action_of(*word) != GO_ON) {
			rule.action = action_of(*word);
			rule.target = word[1];
		} else if (is_among(" comment prefix level group ", *word)) {
			word++;
		} else if (!is_among(" counter log ", *word)) {
			word = read_nft_condition(&rule, word);
		}
	}
	add_rule(chain, &rule);
}

/* iptables-nft names its chains after their hooks, in capitals, and is upset by rules that others add. */
static const char *tool_of(const struct chain *chain)
{
	if (!isupper((u8)*chain->name) || strcasecmp(chain->name, chain->hook) || !is_among(" ip ip6 ", chain->family))
		return "nft";
	return strcmp(chain->family, "ip") ? "ip6tables-nft" : "iptables-nft";
}

void ruleset_add_nft(struct ruleset *ruleset, char *listing)
{
	struct chain table = { .tool = "nft" }, *chain = NULL;
	char *line, *words[MAX_WORDS];
	bool dormant = true;

	while ((line = strsep(&listing, "\n"))) {
		size_t depth = strspn(line, "\t");
		const char *text = line + depth;

		split(copy_of(line), words);
		if (depth < 2)
			chain = NULL;
		if (!depth && !strcmp(words[0], "table")) {
			table.family = words[1];
			table.table = words[2];
			dormant = false;
		} else if (depth == 1 && !strcmp(words[0], "flags")) {
			dormant = strstr(text, "dormant");
		} else if (depth == 1 && !dormant && !strcmp(words[0], "chain")) {
			table.name = words[1];
			chain = add_chain(ruleset, table);
		} else if (chain && !strcmp(words[0], "type")) {
			chain->hook = words[3];
			chain->drops = strstr(text, "policy drop");
			chain->tool = tool_of(chain);
		} else if (chain) {
			add_nft_rule(chain, text, words, depth > 2);
		}
	}
}

static void add_iptables_rule(struct chain *chain, const char *text, char **word)
{
	struct rule rule = { .text = text };

	for (; **word; word++) {
		bool negated = !strcmp(*word, "!");

		word += negated;
		if (is_among(" -j -g ", *word)) {
			rule.target = word[1];
			rule.action = action_of(strcmp(word[1], "CT") ? word[1] : word[2]) ?:
					      (*word)[1] == 'j'				   ? JUMP :
											     GOTO;
			break;
		}
		if (is_among(" -m --comment ", *word))
			word++;
		else if (**word == '-')
			add_condition(&rule, subject_of(*word), negated, word[1]);
	}
	add_rule(chain, &rule);
}

void ruleset_add_iptables(struct ruleset *ruleset, char *listing, const char *tool, const char *family)
{
	struct chain table = { .tool = tool, .family = family, .table = "" };
	char *line, *words[MAX_WORDS];
	u32 first = ruleset->count;

	while ((line = strsep(&listing, "\n"))) {
		split(copy_of(line), words);
		if (*line == '*') {
			table.table = words[0] + 1;
			first = ruleset->count;
		} else if (*line == ':') {
			table.name = words[0] + 1;
			table.hook = strcmp(words[1], "-") ? table.name : NULL;
			table.drops = !strcmp(words[1], "DROP");
			add_chain(ruleset, table);
		}
		for (u32 i = first; !strcmp(words[0], "-A") && i < ruleset->count; i++)
			if (!strcmp(ruleset->chains[i].name, words[1]))
				add_iptables_rule(&ruleset->chains[i], line, words + 2);
	}
}
