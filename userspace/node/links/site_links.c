// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/if_packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/address.h"
#include "base/state.h"
#include "links/agreement.h"
#include "links/dialler.h"
#include "links/site_links.h"
#include "links/tunnel.h"

enum {
	RECEIVE_BURST = 64,
	/* Milliseconds. */
	RETRY_INTERVAL = 500,
	SILENCE = 15000,
};

/* Each has an allocation of its own, which never moves, so no copy of a key is left behind. */
struct site_link {
	struct site_link *next;
	struct hopper_site_link record;
	struct tunnel tunnel;
	struct agreement agreement;
	struct dialler dialler; /* only with a relay */
	const char *failed_step;
	int error;
	u64 retry_at;
	bool is_up;
};

void site_links_open(struct site_links *links)
{
	links->socket = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(TUNNEL_KEY_ETHERTYPE));
}

/* Takes it out of the list, or makes a new one. */
static struct site_link *take(struct site_link **list, const struct hopper_site_link *record)
{
	struct site_link *link;

	while (*list && memcmp((*list)->record.identifier, record->identifier, sizeof(record->identifier)))
		list = &(*list)->next;
	link = *list ?: memset(grow(NULL, 0, sizeof(*link)), 0, sizeof(*link));
	*list = link->next;
	link->next = NULL;
	return link;
}

void site_links_configure(struct site_links *links, const struct hopper_bundle *bundle)
{
	struct site_link *old = links->first, **last = &links->first, *link;
	struct hopper_records settings = bundle->settings;
	const struct hopper_site_link *record;

	links->first = NULL;
	while ((record = (const void *)hopper_records_next(&settings, HOPPER_RECORD_LINK))) {
		link = *last = take(&old, record);
		last = &link->next;
		link->record = *record;
		link->retry_at = 0;
		agreement_take_keys(&link->agreement, bundle, hopper_get_be(32, record->identifier));
		dialler_take_key(&link->dialler, bundle, record);
	}
	while ((link = old)) {
		old = link->next;
		explicit_bzero(link, sizeof(*link));
		free(link);
	}
}

/* No key goes into a device through which frames would enter unchecked. */
static bool can_agree(const struct site_link *link)
{
	return link->tunnel.has_verifier;
}

/* What keeps a link from its other end, or null if that is not the way through a relay. */
static const char *relay_problem(const struct site_link *link)
{
	const struct dialler *dialler = &link->dialler;

	if (!tunnel_has_relay(&link->record))
		return NULL;
	if (boot_time() >= dialler->answered_at + SILENCE)
		return "does not answer, or has another relay's bundle";
	if (dialler->flags & RELAY_IS_OUTDATED)
		return "has seen a later key for this end, and refuses ours";
	if (dialler_has_rival(dialler, boot_time()))
		return "is also dialled by another machine with this end's key, such as a spare";
	if (boot_time() < link->agreement.heard_at + SILENCE || !can_agree(link))
		return NULL;
	return dialler->flags & RELAY_HAS_PEER ?
		       "answers, but the other end does not, or has no key in common with us" :
		       "answers, but the other end has not dialled it";
}

/* Writes at most FAILURE_SIZE bytes, and only if there is a problem. */
static bool describe_problem(const struct site_links *links, const struct site_link *link, char *problem)
{
	const struct hopper_address *remote = &link->record.remote;
	const char *name = link->record.name, *at_relay = relay_problem(link);

	if (links->socket < 0)
		return snprintf(problem, FAILURE_SIZE, "link %s: cannot open a packet socket", name);
	if (link->failed_step)
		return snprintf(problem, FAILURE_SIZE, "link %s: cannot %s: %s", name, link->failed_step,
				strerror(link->error));
	if (link->agreement.error)
		return snprintf(problem, FAILURE_SIZE, "link %s: cannot install a key: %s", name,
				strerror(link->agreement.error));
	if (at_relay)
		return snprintf(problem, FAILURE_SIZE, "link %s: the relay at %s %s", name,
				address_text(remote->family, remote->bytes), at_relay);
	if (boot_time() < link->agreement.heard_at + SILENCE)
		return false;
	if (!can_agree(link))
		return snprintf(problem, FAILURE_SIZE, "link %s gets no keys, since it lacks the verifier", name);
	return snprintf(problem, FAILURE_SIZE,
			"link %s: hopperd at %s does not answer, or has no key in common with us", name,
			address_text(remote->family, remote->bytes));
}

/* Returns whether it removed any. */
static bool remove_unwanted(const struct site_links *links, const struct links *interfaces)
{
	bool removed = false;

	for_each_link(interface, interfaces) {
		const struct site_link *link = links->first;

		if (!is_tunnel(interface))
			continue;
		while (link && tunnel_find(interfaces, &link->record) != interface)
			link = link->next;
		if (link)
			continue;
		tunnel_remove(interface->name);
		warnx("removed the tunnel %s", interface->name);
		removed = true;
	}
	return removed;
}

static void sync_link(struct site_link *link, const struct links *interfaces, u64 now)
{
	u32 before = link->tunnel.macsec.ifindex;

	/* A build that fails half way is itself news of interfaces. */
	if (now < link->retry_at && !before)
		return;
	link->failed_step = tunnel_sync(&link->tunnel, interfaces, &link->record);
	link->error = errno;
	link->retry_at = link->failed_step ? now + RETRY_INTERVAL : 0;
	if (link->tunnel.macsec.ifindex != before) {
		agreement_start(&link->agreement, link->record.name, &link->tunnel.macsec, now);
		dialler_start(&link->dialler, now);
		link->is_up = false;
	}
}

void site_links_sync(struct site_links *links)
{
	char problem[FAILURE_SIZE] = "";
	struct links interfaces;

	if (list_links(&interfaces))
		return;
	if (remove_unwanted(links, &interfaces)) {
		free(interfaces.all);
		if (list_links(&interfaces))
			return;
	}
	for (struct site_link *link = links->first; link; link = link->next) {
		sync_link(link, &interfaces, boot_time());
		if (!problem[0])
			describe_problem(links, link, problem);
	}
	if (problem[0] && strcmp(problem, links->problem))
		warnx("%s", problem);
	strcpy(links->problem, problem);
	free(interfaces.all);
}

static void take_answer(struct site_link *link, const struct relay_frame *answer)
{
	const struct relay_sighting *seen = &answer->seen;
	bool was_placed = link->dialler.flags & RELAY_IS_PLACED;

	if (dialler_receive(&link->dialler, answer, boot_time()) && !was_placed && answer->flags & RELAY_IS_PLACED)
		warnx("link %s has reached its relay, from %s, port %u", link->record.name,
		      address_text(seen->address.family, seen->address.bytes), hopper_get_be(16, seen->port));
}

void site_links_receive(struct site_links *links)
{
	for (int i = 0; i < RECEIVE_BURST; i++) {
		struct sockaddr_ll from = {};
		socklen_t from_len = sizeof(from);
		union {
			struct key_frame keys;
			struct relay_frame answer;
		} frame;
		ssize_t len = recvfrom(links->socket, &frame, sizeof(frame), 0, (struct sockaddr *)&from, &from_len);

		if (len < 0)
			return;
		for (struct site_link *link = links->first; link; link = link->next) {
			if (link->tunnel.ifindex != (u32)from.sll_ifindex)
				continue;
			if (len == sizeof(frame.answer))
				take_answer(link, &frame.answer);
			else if (len == sizeof(frame.keys) && can_agree(link))
				agreement_receive(&link->agreement, &frame.keys, boot_time());
		}
	}
}

/* Frames are repeated, and silence is reported, so a failure needs no word here. */
static void send_frame(int socket, u32 ifindex, const void *frame, size_t len)
{
	const struct sockaddr_ll to = { .sll_family = AF_PACKET,
					.sll_protocol = htons(TUNNEL_KEY_ETHERTYPE),
					.sll_ifindex = ifindex,
					.sll_halen = 6,
					.sll_addr = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };

	sendto(socket, frame, len, 0, (const struct sockaddr *)&to, sizeof(to));
}

u64 site_links_tick(struct site_links *links, u64 now)
{
	struct key_frame frames[HOPPER_LIVE_EPOCHS];
	struct relay_frame dial;
	u64 next = UINT64_MAX;

	for (struct site_link *link = links->first; link; link = link->next) {
		if (link->tunnel.ifindex && tunnel_has_relay(&link->record)) {
			if (dialler_tick(&link->dialler, now, &dial))
				send_frame(links->socket, link->tunnel.ifindex, &dial, sizeof(dial));
			next = MIN(next, link->dialler.next_send);
		}
		if (!can_agree(link))
			continue;
		for (u32 i = 0, count = agreement_tick(&link->agreement, now, frames); i < count; i++)
			send_frame(links->socket, link->tunnel.ifindex, &frames[i], sizeof(*frames));
		next = MIN(next, link->agreement.next_send);
		if (!link->is_up && agreement_is_settled(&link->agreement)) {
			warnx("link %s is up", link->record.name);
			link->is_up = true;
		}
	}
	return next;
}
