// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reads listings. What it does not know becomes a condition on OTHER, so it never takes a rule for certain. */
#include <ctype.h>

#include "hopperctl/doctor/capture.h"
#include "hopperctl/doctor/doctor.h"
#include "hopperctl/doctor/ruleset.h"

#define DORMANT "\n\tflags dormant"
#define output_of(...) capture_output((const char *[]){ __VA_ARGS__, NULL }, NULL)

enum { MAX_WORDS = 128 };

const char *ruleset_missing;

/* Each list has its words between spaces. */
static const struct {
	const char *words;
	enum subject subject;
} subjects[] = {
	{ " meta:l4proto ip:protocol ip6:nexthdr -p ", PROTOCOL },
	{ " ct:state ct:status --ctstate --state ", STATE },
	{ " meta:iif meta:oif meta:iifname meta:oifname -i -o ", INTERFACE },
	{ " ip:saddr ip:daddr ip6:saddr ip6:daddr -s -d ", ADDRESS },
	{ " meta:nfproto ether:type meta:protocol ", FAMILY },
	{ " tcp option udp udplite th icmp icmpv6 igmp sctp dccp esp ah comp gre arp ", PORTS },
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

/* What is in quotes or braces stays one word. The rest of `words` is filled with "", so it is safe to look ahead. */
static void split(const char *text, char *words[MAX_WORDS])
{
	char *line = strcpy(grow(NULL, strlen(text), 1), text);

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

static void add_chain(struct ruleset *ruleset, struct chain chain)
{
	ruleset->chains = grow(ruleset->chains, ruleset->count, sizeof(chain));
	ruleset->chains[ruleset->count++] = chain;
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

static void read_legacy(struct ruleset *ruleset, const char *family)
{
	const char *tool = text_of("%stables-legacy", family), *lister = text_of("%s-save", tool);
	struct chain table = { .tool = tool, .family = family, .table = "" };
	char *listing = capture_file(text_of("/proc/net/%s_tables_names", family), NULL), *line, *words[MAX_WORDS];
	u32 first = ruleset->count;

	if (listing && *listing && !(listing = output_of(lister)))
		ruleset_missing = lister;
	while ((line = strsep(&listing, "\n"))) {
		split(line, words);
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

/* A statement or an expression is an object with one member. Returns that, and its name in `kind`. */
static json_t *unwrap(json_t *object, const char **kind)
{
	void *member = json_object_iter(object);

	*kind = json_object_iter_key(member) ?: "";
	return json_object_iter_value(member);
}

static const char *string_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static void write_values(FILE *list, json_t *value, const char *separator)
{
	const char *kind;
	json_t *body = unwrap(value, &kind);

	if (json_is_string(value))
		fputs(json_string_value(value), list);
	else if (json_is_integer(value))
		fprintf(list, "%lld", json_integer_value(value));
	else if (!strcmp(kind, "prefix"))
		fprintf(list, "%s/%lld", string_at(body, "addr") ?: "",
			json_integer_value(json_object_get(body, "len")));
	else if (is_among(" set range elem ", kind))
		write_values(list, json_object_get(body, "val") ?: body, strcmp(kind, "range") ? "," : "-");
	for (size_t i = 0; i < json_array_size(value); i++) {
		fputs(i ? separator : "", list);
		write_values(list, json_array_get(value, i), ",");
	}
}

/* `right` is null where it cannot be judged. */
static void add_match(struct rule *rule, json_t *left, bool negated, json_t *right)
{
	const char *kind, *header;
	json_t *body = unwrap(left, &kind);
	enum subject subject;
	char *values;
	size_t len;
	FILE *list = open_memstream(&values, &len);

	if (!list)
		err(EXIT_FAILURE, "cannot allocate memory");
	write_values(list, right, ",");
	fclose(list);
	/* The parts of a mask or a concatenation. */
	for (size_t i = 0; i < json_array_size(body); i++)
		add_match(rule, json_array_get(body, i), false, NULL);
	header = string_at(body, "protocol") ?: kind;
	if (is_among(" ip ip6 ", header))
		add_condition(rule, FAMILY, false, header);
	subject = subject_of(text_of("%s:%s", header, string_at(body, "field") ?: string_at(body, "key") ?: ""));
	subject = subject == OTHER ? subject_of(header) : subject;
	add_condition(rule, subject, negated && subject != PORTS, values);
}

/* nft has no JSON for a chain with no name, and gives its text. Each line there counts as an uncertain rule. */
static void add_nested(struct chain *chain, const struct rule *outer, const char *text)
{
	char *lines = (char *)text_of("%s", strchrnul(text, '\n')), *line, *words[MAX_WORDS];

	while ((line = strsep(&lines, "\n"))) {
		struct rule rule = *outer;

		rule.text = line + strspn(line, "\t");
		add_condition(&rule, OTHER, false, "");
		split(line, words);
		for (char **word = words; **word && rule.action == GO_ON; word++) {
			if (is_among(" l4proto protocol nexthdr ", *word) && isdigit((u8)*word[1]))
				add_condition(&rule, PROTOCOL, false, word[1]);
			else if (subject_of(*word) == PORTS)
				add_condition(&rule, PORTS, false, "");
			rule.action = action_of(*word);
			rule.target = word[1];
		}
		add_rule(chain, &rule);
	}
}

static void set_verdict(struct rule *rule, json_t *statement)
{
	const char *kind;
	json_t *body = unwrap(statement, &kind);

	rule->action = action_of(strcmp(kind, "xt") ? kind : string_at(body, "name") ?: "");
	rule->target = string_at(body, "target") ?: "";
}

/* Each element, such as `"eth0" : jump lan`, is a rule of its own. A map with a name may accept anything. */
static void add_verdict_map(struct chain *chain, struct rule rule, json_t *map)
{
	json_t *elements = json_object_get(json_object_get(map, "data"), "set");

	for (size_t i = 0; i < (json_array_size(elements) ?: 1); i++) {
		json_t *element = json_array_get(elements, i);
		struct rule one = rule;

		add_match(&one, json_object_get(map, "key"), false, json_array_get(element, 0));
		set_verdict(&one, json_array_get(element, 1));
		one.action = element ? one.action : ACCEPT;
		add_rule(chain, &one);
	}
}

/* `as_iptables` is the same rule in iptables-nft's words, or null. The JSON gives only the names of its extensions. */
static void add_nft_rule(struct chain *chain, const char *text, json_t *statements, const char *as_iptables)
{
	struct rule rule = { .text = text };
	char *words[MAX_WORDS];

	for (size_t i = 0; i < json_array_size(statements) && rule.action == GO_ON; i++) {
		const char *kind;
		json_t *statement = json_array_get(statements, i), *body = unwrap(statement, &kind);
		const char *relation = string_at(body, "op") ?: "==";

		if (json_is_string(statement))
			return add_nested(chain, &rule, json_string_value(statement));
		if (!strcmp(kind, "vmap"))
			return add_verdict_map(chain, rule, body);
		if (!strcmp(kind, "xt") && as_iptables) {
			split(as_iptables, words);
			return add_iptables_rule(chain, text, words + 2);
		}
		set_verdict(&rule, statement);
		if (!strcmp(kind, "match"))
			add_match(&rule, json_object_get(body, "left"), *relation == '!',
				  strchr("<>", *relation) ? NULL : json_object_get(body, "right"));
		else if (rule.action == GO_ON && !is_among(" counter log comment ", string_at(body, "name") ?: kind))
			add_condition(&rule, OTHER, false, "");
	}
	add_rule(chain, &rule);
}

/* Never the whole ruleset: Debian 12's nft breaks off its JSON at a table that is dormant or has an owner. */
static json_t *nft_list(json_t *what)
{
	char *command = json_dumps(json_pack("{s[{so}]}", "nftables", "list", what), 0);
	json_t *objects = json_object_get(json_loads(output_of("nft", "-jpst", command), 0, NULL), "nftables");

	if (!objects)
		ruleset_missing = "nft";
	return objects;
}

/* Findings quote a rule as nft prints it for people. Moves `prose` on to the end of that line. */
static const char *quote(const char **prose, json_int_t handle)
{
	const char *end = strstr(*prose, text_of(" # handle %lld\n", handle)), *start = end;

	if (!end)
		return text_of("handle %lld", handle);
	while (start > *prose && start[-1] != '\t')
		start--;
	*prose = end;
	return text_of("%.*s", (int)(end - start), start);
}

void ruleset_read_chain(struct chain *chain)
{
	const char *prose = chain->prose;
	char *lines = NULL, *line;
	json_t *objects;

	if (!prose)
		return;
	chain->prose = NULL;
	objects = nft_list(json_pack("{s{ss ss ss}}", "chain", "family", chain->family, "table", chain->table, "name",
				     chain->name));
	if (is_among(" ip ip6 ", chain->family) && strstr(json_dumps(objects, 0) ?: "", "\"xt\"")) {
		const char *tool = text_of("%stables-nft", chain->family);

		lines = output_of(tool, "-t", chain->table, "-S", chain->name);
		ruleset_missing = lines ? ruleset_missing : tool;
	}
	for (size_t i = 0; i < json_array_size(objects); i++) {
		json_t *rule = json_object_get(json_array_get(objects, i), "rule");

		if (!rule)
			continue;
		do
			line = strsep(&lines, "\n");
		while (line && strncmp(line, "-A ", 3));
		add_nft_rule(chain, quote(&prose, json_integer_value(json_object_get(rule, "handle"))),
			     json_object_get(rule, "expr"), line);
	}
}

/* iptables-nft names its chains after their hooks, in capitals, and is upset by rules that others add. */
static const char *tool_of(const struct chain *chain)
{
	if (!isupper((u8)*chain->name) || strcasecmp(chain->name, chain->hook) || !is_among(" ip ip6 ", chain->family))
		return "nft";
	return strcmp(chain->family, "ip") ? "ip6tables-nft" : "iptables-nft";
}

static void read_nft(struct ruleset *ruleset, const char *prose)
{
	json_t *objects = nft_list(json_pack("{s{}}", "chains"));
	struct chain chain = { .family = "", .table = "" };
	const char *family, *table, *policy;

	for (size_t i = 0; i < json_array_size(objects); i++) {
		policy = chain.hook = NULL;
		if (json_unpack(json_array_get(objects, i), "{s{ss ss ss s?s s?s}}", "chain", "family", &family,
				"table", &table, "name", &chain.name, "hook", &chain.hook, "policy", &policy))
			continue;
		if (strcmp(family, chain.family) || strcmp(table, chain.table)) {
			chain.family = family;
			chain.table = table;
			chain.prose = strchrnul(strstr(prose, text_of("table %s %s { #", family, table)) ?: "", '\n');
		}
		chain.drops = policy && !strcmp(policy, "drop");
		chain.tool = chain.hook ? tool_of(&chain) : "nft";
		if (strncmp(chain.prose, DORMANT, strlen(DORMANT)))
			add_chain(ruleset, chain);
	}
}

void ruleset_read(struct ruleset *ruleset)
{
	const char *prose = output_of("nft", "-apst", "list", "ruleset");

	if (prose)
		read_nft(ruleset, prose);
	else
		ruleset_missing = "nft";
	for (u32 i = 0; i < ruleset->count; i++)
		if (ruleset->chains[i].hook)
			ruleset_read_chain(&ruleset->chains[i]);
	read_legacy(ruleset, "ip");
	read_legacy(ruleset, "ip6");
}
