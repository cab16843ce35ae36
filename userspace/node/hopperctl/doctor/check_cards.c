// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What hopperd will do to each network card: the mode that it takes, the restarts, and the MTUs that it rules out. */
#include <stdlib.h>

#include "datapath/forwarder/modes.h"
#include "datapath/forwarder/offloads.h"
#include "hopperctl/doctor/capture.h"
#include "hopperctl/doctor/doctor.h"
#include "links/gate.h"

#define DEFAULTS "/etc/default/hopperd"
#define IN_A_PAUSE "while the plant can spare the port"

struct port {
	const struct link *link;
	const char *name; /* with its driver */
	struct card card;
	struct needs needs;
	enum mode wish;
};

/* From the line that hopperd's unit takes its options from, so that it works before hopperd has ever run. */
static void read_wishes(struct exam *exam, struct wishes *wishes)
{
	char *text = capture_file(DEFAULTS, NULL), *rest = text, *options = NULL, *line, *word;
	bool is_value = false;

	while ((line = strsep(&rest, "\n"))) {
		line += strspn(line, " \t");
		if (!strncmp(line, "OPTIONS=", strlen("OPTIONS=")))
			options = line + strlen("OPTIONS=");
	}
	while ((word = strsep(&options, " \t\"'"))) {
		const char *value = is_value ? word : NULL;

		if (!word[0])
			continue;
		if (!strncmp(word, "--xdp=", strlen("--xdp=")))
			value = word + strlen("--xdp=");
		if (value && !wishes_add(wishes, value))
			finding(exam, PROBLEM, "write auto, native or generic, or one of them after PATTERN=",
				"hopperd will not start with \"--xdp %s\" in " DEFAULTS, value);
		is_value = !strcmp(word, "--xdp");
	}
	free(text);
}

static const char *ask_for(const struct port *port, enum mode mode)
{
	return text_of("add --xdp %s=%s to OPTIONS in " DEFAULTS, port->link->name, mode_names[mode]);
}

static void foretell_offloads(struct exam *exam, const struct port *port)
{
	const struct link *link = port->link;

	for (int offload = 0; offload < OFFLOADS; offload++)
		if (offload_restarts(link, &port->card, offload) && offload_is_on(link->name, offload) &&
		    (offload_merges(offload) || !gate_has_room(link->index)))
			finding(exam, WARNING,
				text_of(IN_A_PAUSE ": ethtool -K %s %s off", link->name, offload_names[offload]),
				"%s will restart when hopperd turns %s off for a forwarder%s", port->name,
				offload_names[offload],
				offload_merges(offload) ? "" : ", since another tc filter has the place of HOPPER's");
}

static void foretell_native(struct exam *exam, const struct port *port, bool is_attached)
{
	const struct card *card = &port->card;
	const char *remedy = ask_for(port, MODE_GENERIC);
	const char *fix = is_attached ? text_of("%s, and restart hopperd " IN_A_PAUSE, remedy) : remedy;
	u32 most = card_native_mtu(card);

	if (port->link->attached != XDP_ATTACHED_DRV && port->link->has_carrier && card->restarts & RESTARTS_ON_ATTACH)
		finding(exam, WARNING, fix, "%s %s restart when hopperd attaches the verifier in native mode",
			port->name, card->is_known ? "will" : "may");
	if (card->restarts & RESTARTS_ON_REPLACE)
		finding(exam, WARNING, fix, "%s can restart at each start of hopperd, since its mode is native",
			port->name);
	if (port->needs.mtu > most && (!is_attached || port->needs.mtu > port->link->mtu))
		finding(exam, card->is_known ? PROBLEM : WARNING, fix,
			"%s %s an MTU above %u in native mode, and it needs %u", port->name,
			card->is_known ? "refuses" : "may refuse", most, port->needs.mtu);
}

static void tell_mode(struct exam *exam, const struct port *port, const char *verb, struct choice choice)
{
	const struct card *card = &port->card;
	const char *reason = choice.reason ? text_of(", since %s", choice.reason) : "", *limit = "";

	if (card->has_native && card->is_known && card_native_mtu(card) < ANY_MTU)
		limit = text_of("; native mode refuses an MTU above %u", card_native_mtu(card));
	finding(exam, OK, NULL, "%s %s the verifier in %s mode%s%s", port->name, verb, mode_names[choice.mode], reason,
		limit);
}

static void examine_attached(struct exam *exam, const struct port *port)
{
	const struct link *link = port->link;
	enum mode next = mode_review(link, &port->card, port->needs, port->wish);

	if (next != mode_of(link) && link->has_carrier)
		finding(exam, WARNING, "systemctl restart hopperd, " IN_A_PAUSE,
			"%s will %s when hopperd next starts, and changes it to %s mode", port->name,
			port->card.restarts & RESTARTS_ON_ATTACH ? "restart" : "lose packets", mode_names[next]);
	else if (mode_of(link) == MODE_NATIVE)
		foretell_native(exam, port, true);
	tell_mode(exam, port, "has", (struct choice){ .mode = mode_of(link) });
}

static void examine_bare(struct exam *exam, const struct port *port)
{
	struct choice choice = mode_choose(port->link, &port->card, port->needs, port->wish);

	if (choice.mode == MODE_NATIVE)
		foretell_native(exam, port, false);
	tell_mode(exam, port, exam->summary ? "will get" : "as a forwarder's port would get", choice);
}

/* Before there are keys, any card may become a forwarder's port, also one that is still down. */
static bool is_concerned(const struct exam *exam, const struct link *link)
{
	if (use_of(exam, link) & (USE_VERIFIED | USE_PLANNED))
		return true;
	return !exam->summary && link->is_port && (use_of(exam, link) & USE_POSSIBLE || !link->kind[0]);
}

void check_cards(struct exam *exam)
{
	struct wishes wishes = {};

	read_wishes(exam, &wishes);
	for_each_link(link, &exam->links) {
		struct port port = { .link = link };

		if (!is_concerned(exam, link))
			continue;
		port.card = card_of(link);
		port.name = text_of("%s (%s)", link->name, port.card.driver);
		port.needs = needs_of(link, exam->summary, exam->stored.bundle.settings);
		port.wish = wish_for(&wishes, link);
		foretell_offloads(exam, &port);
		(use_of(exam, link) & USE_VERIFIED ? examine_attached : examine_bare)(exam, &port);
	}
	free(wishes.all);
	if (nothing_found(exam))
		finding(exam, OK, NULL, "none gets the verifier, so none is restarted");
}
