// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The policy and the machine get a new address at different times. If the policy is first, the node keeps the control
 * keys of its earlier address. If the machine is, an invitation brings those of the new one. See docs/channel.md.
 */
#include "base/address.h"
#include "base/rtnl.h"
#include "hopperd/daemon.h"

static const struct hopper_flow *flow_of(const struct control_source *source)
{
	return &source->keys.epochs[0].flow;
}

static bool sends_as(const struct control_source *source, const struct hopper_flow *flow)
{
	const struct hopper_flow *own = flow_of(source);

	return source->keys.count && own->family == flow->family &&
	       !memcmp(own->sender, flow->sender, sizeof(own->sender));
}

/* Without the file, a restart only keeps the node from the controller until the machine has its new address. */
static void store_earlier(const struct daemon *daemon, const struct hopper_summary *owner)
{
	const struct control_keys *keys = &daemon->transport.sources[SOURCE_EARLIER].keys;
	u8 bytes[HOPPER_LIVE_EPOCHS * (sizeof(struct hopper_flow) + PACKED_EPOCH_SIZE)], *end = bytes;
	struct store store;

	for (const struct control_epoch *epoch = keys->epochs; epoch < keys->epochs + keys->count; epoch++) {
		memcpy(end, &epoch->flow, sizeof(epoch->flow));
		end += sizeof(epoch->flow);
		end += control_epoch_pack(epoch, end);
	}
	store_open(&store, daemon->state);
	if (keys->count)
		store_write_record(&store, owner, &source_kind, bytes, end - bytes);
	else
		state_remove(&store, owner, &source_kind);
	store_close(&store);
	explicit_bzero(bytes, sizeof(bytes));
}

/* After a start, or for another node or domain, only what is stored counts. */
static void recall_earlier(struct daemon *daemon, const struct hopper_summary *owner)
{
	struct transport *transport = &daemon->transport;
	struct control_keys *keys = &transport->sources[SOURCE_EARLIER].keys;
	struct buffer file = {};
	struct store store;

	explicit_bzero(transport->sources, sizeof(transport->sources));
	transport->answered = SOURCE_EARLIER;
	store_peek(&store, daemon->state);
	if (owner->control_count)
		store_read_record(&store, owner, &source_kind, &file);
	store_close(&store);
	for (size_t at = 0, len; keys->count < HOPPER_LIVE_EPOCHS && at + sizeof(struct hopper_flow) < file.len;) {
		struct control_epoch *epoch = &keys->epochs[keys->count];

		memcpy(&epoch->flow, file.bytes + at, sizeof(epoch->flow));
		at += sizeof(epoch->flow);
		len = control_epoch_unpack(epoch, file.bytes + at, file.len - at);
		if (!len)
			break;
		at += len;
		keys->count++;
	}
	buffer_wipe(&file);
}

/* Takes what is still good of `old`, in the order of `listed`. Nothing renews these keys, so they end with the epoch.
 */
static bool inherit(struct control_keys *kept, const struct control_source *old, const struct control_source *listed)
{
	const struct hopper_packet request = { .flow = *flow_of(old) };

	if (sends_as(listed, &request.flow) ||
	    hopper_check_control(&listed->keys.controllers, &request) != HOPPER_PASSED)
		return false;
	for (u32 live = 0; live < listed->keys.count; live++) {
		for (u32 i = 0; i < old->keys.count && kept->count < HOPPER_LIVE_EPOCHS; i++)
			if (old->keys.epochs[i].id == listed->keys.epochs[live].id)
				memcpy(&kept->epochs[kept->count++], &old->keys.epochs[i], sizeof(*kept->epochs));
	}
	if (kept->count)
		kept->controllers = listed->keys.controllers;
	return kept->count;
}

void moving_adopt(struct daemon *daemon, const struct hopper_bundle *bundle)
{
	enum hopper_succession succession = hopper_bundle_succession(&daemon->summary, &bundle->summary);
	struct transport *transport = &daemon->transport;
	struct control_source next[SOURCE_COUNT], *old = transport->sources;
	struct control_keys *kept = &next[SOURCE_EARLIER].keys;
	bool has_changed;

	if (succession == HOPPER_OTHER_DOMAIN || succession == HOPPER_OTHER_NODE)
		recall_earlier(daemon, &bundle->summary);
	memset(next, 0, sizeof(next));
	control_keys_read(&next[SOURCE_LISTED].keys, bundle);
	/* However many changes there are in a row, the address that works comes first. */
	if (inherit(kept, &old[transport->answered], &next[SOURCE_LISTED])) {
		transport->answered = SOURCE_EARLIER;
	} else {
		if (!inherit(kept, &old[SOURCE_LISTED], &next[SOURCE_LISTED]))
			inherit(kept, &old[SOURCE_EARLIER], &next[SOURCE_LISTED]);
		transport->answered = SOURCE_LISTED;
	}
	has_changed = memcmp(kept->epochs, old[SOURCE_EARLIER].keys.epochs, sizeof(kept->epochs));
	memcpy(transport->sources, next, sizeof(next));
	explicit_bzero(next, sizeof(next));
	transport->earlier_goes_first = false;
	if (has_changed)
		store_earlier(daemon, &bundle->summary);
}

void moving_note_answer(struct daemon *daemon, const struct hopper_flow *reply)
{
	const struct hopper_flow request = control_flow_reverse(reply);
	struct transport *transport = &daemon->transport;
	struct control_source *sources = transport->sources;
	u32 place = SOURCE_LISTED;

	/* The message may have brought a bundle, so the source may have another place by now. */
	while (place < SOURCE_COUNT && !sends_as(&sources[place], &request))
		place++;
	if (place < SOURCE_COUNT)
		transport->answered = place;
	if (place != SOURCE_LISTED || !sources[SOURCE_EARLIER].keys.count)
		return;
	explicit_bzero(&sources[SOURCE_EARLIER], sizeof(*sources));
	store_earlier(daemon, &daemon->summary);
	warnx("the controller now hears this node at %s", address_text(request.family, request.sender));
	/* A later copy from the earlier address may have turned the controller back to that. */
	hopper_client_changed(&daemon->client);
}

void moving_take_invitation(struct daemon *daemon, const struct reply *reply)
{
	struct control_source *sources = daemon->transport.sources, *invited = &sources[SOURCE_INVITED];
	struct control_epoch epoch = { .flow = control_flow_reverse(&reply->packet.flow) };
	size_t len =
		hopper_channel_open_invitation(&daemon->client.identity, epoch.flow.sender, reply->message, reply->len);

	if (!len)
		return;
	if (control_epoch_unpack(&epoch, reply->message + HOPPER_INVITED_AT, len) && epoch.id == reply->packet.epoch) {
		/* Each live epoch has an invitation of its own. */
		if (!sends_as(invited, &epoch.flow) || invited->keys.count == HOPPER_LIVE_EPOCHS)
			explicit_bzero(invited, sizeof(*invited));
		invited->keys.controllers = sources[SOURCE_LISTED].keys.controllers;
		memcpy(&invited->keys.epochs[invited->keys.count++], &epoch, sizeof(epoch));
		warnx("the controller invites this node to %s", address_text(epoch.flow.family, epoch.flow.sender));
		/* The new association raises the generation, so a recorded invitation does not work a second time. */
		hopper_client_call(&daemon->client, boot_time());
	}
	explicit_bzero(&epoch, sizeof(epoch));
	explicit_bzero(reply->message, reply->len);
}

void moving_hear(struct daemon *daemon, u32 news)
{
	if (!(news & NEWS_OF_NEIGHBOURS) || !daemon->enrolled || !daemon->transport.sources[SOURCE_EARLIER].keys.count)
		return;
	daemon->transport.earlier_goes_first = false;
	hopper_client_changed(&daemon->client);
}
