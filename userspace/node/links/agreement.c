// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "base/failure.h"
#include "links/agreement.h"
#include "links/derive.h"

enum {
	VERSION = 1,
	/* Milliseconds. */
	UNSETTLED_INTERVAL = 100,
	SETTLED_INTERVAL = 3000,
	IN_FLIGHT = 2000,
};

#define NEVER UINT64_MAX
#define same(a, b) (!memcmp(a, b, sizeof(a)))

static void authenticate(u8 *mac, const struct link_key *key, const struct key_frame *frame)
{
	derive(mac, AGREEMENT_MAC_LEN, key->bytes, "HOPPER link frame", frame, offsetof(struct key_frame, mac));
}

static void read_key(struct link_key *key, const struct hopper_epoch_summary *epoch, struct hopper_records records,
		     u32 identifier)
{
	u8 digest[crypto_generichash_BYTES];
	const u8 *record;

	while ((record = hopper_records_next(&records, HOPPER_RECORD_LINK_KEY))) {
		if (hopper_get_be(32, record) != identifier)
			continue;
		memcpy(key->bytes, record + sizeof(identifier), sizeof(key->bytes));
		/* Not the epoch's number, which a restored controller may give to another key. */
		derive(digest, sizeof(digest), key->bytes, "HOPPER link name", "", 0);
		memcpy(key->name, digest, sizeof(key->name));
		key->epoch = epoch->number;
		key->sends = epoch->sends;
	}
}

void agreement_take_keys(struct agreement *agreement, const struct hopper_bundle *bundle, u32 identifier)
{
	const struct hopper_summary *summary = &bundle->summary;
	struct link_key *base = agreement->keys[KEY_BASE], *data = agreement->keys[KEY_DATA];

	sodium_memzero(agreement->keys, sizeof(agreement->keys));
	for (u32 i = 0; i < summary->epoch_count; i++)
		read_key(&data[i], &summary->epochs[i], bundle->records[i], identifier);
	for (u32 i = 0; i < summary->control_count; i++)
		read_key(&base[i], &summary->control[i], bundle->control_records[i], identifier);
	if (!summary->control_count)
		memcpy(base, data, sizeof(agreement->keys[KEY_BASE]));
	agreement->next_send = 0;
}

void agreement_start(struct agreement *agreement, const char *name, const struct macsec *device, u64 now)
{
	agreement->name = name;
	agreement->device = *device;
	agreement->ours = (struct key_frame){ .version = VERSION, .end = device->end };
	agreement->theirs = (struct key_frame){};
	hopper_put_be(32, agreement->ours.identifier, device->identifier);
	randombytes_buf(agreement->ours.challenge, AGREEMENT_NONCE_LEN);
	agreement->tidy_at[MACSEC_SEND] = agreement->tidy_at[MACSEC_RECEIVE] = 0;
	agreement->heard_at = agreement->next_send = now;
	agreement->error = 0;
}

static const struct link_key *key_named(const struct agreement *agreement, enum key_kind kind, const u8 *name)
{
	for (const struct link_key *key = agreement->keys[kind]; key < agreement->keys[kind] + HOPPER_LIVE_EPOCHS;
	     key++)
		if (key->epoch && same(key->name, name))
			return key;
	return NULL;
}

/* False if we lack a key that the offer names. It may name no data key. */
static bool derive_key(struct macsec_key *out, const struct agreement *agreement, const struct key_frame *frame)
{
	const struct offer *offer = &frame->offer;
	const struct link_key *base = key_named(agreement, KEY_BASE, offer->keys[KEY_BASE]);
	const struct link_key *data = key_named(agreement, KEY_DATA, offer->keys[KEY_DATA]);
	struct {
		u8 data_key[HOPPER_LINK_KEY_LEN];
		u8 end;
		struct offer offer;
	} input = { .end = frame->end, .offer = *offer };

	if (!base || (!data && !sodium_is_zero(offer->keys[KEY_DATA], AGREEMENT_NAME_LEN)))
		return false;
	if (data)
		memcpy(input.data_key, data->bytes, sizeof(input.data_key));
	derive((u8 *)out, offsetof(struct macsec_key, name), base->bytes, "HOPPER link SAK", &input, sizeof(input));
	memcpy(out->name, offer->nonce, sizeof(out->name));
	sodium_memzero(&input, sizeof(input));
	return true;
}

static bool install(struct agreement *agreement, enum macsec_direction direction, const struct key_frame *frame)
{
	u8 association = frame->offer.association;
	struct macsec_key key;
	int result;

	if (!derive_key(&key, agreement, frame))
		return false;
	result = macsec_install(&agreement->device, direction, association, &key);
	sodium_memzero(&key, sizeof(key));
	if (!result && direction == MACSEC_SEND)
		result = macsec_send_with(&agreement->device, association);
	agreement->error = result ? errno : 0;
	return !result;
}

static bool they_use_what_we_installed(const struct agreement *agreement)
{
	return agreement->theirs.offer_state == OFFER_IN_USE &&
	       same(agreement->theirs.offer.nonce, agreement->ours.installed);
}

bool agreement_is_settled(const struct agreement *agreement)
{
	return agreement->ours.offer_state == OFFER_IN_USE && they_use_what_we_installed(agreement);
}

static void take_their_offer(struct agreement *agreement, u64 now)
{
	struct key_frame *ours = &agreement->ours, *theirs = &agreement->theirs;

	if (theirs->offer_state == OFFER_MADE && same(theirs->offer.challenge, ours->challenge) &&
	    install(agreement, MACSEC_RECEIVE, theirs)) {
		memcpy(ours->installed, theirs->offer.nonce, AGREEMENT_NONCE_LEN);
		randombytes_buf(ours->challenge, AGREEMENT_NONCE_LEN);
		agreement->receiving = theirs->offer.association;
		agreement->tidy_at[MACSEC_RECEIVE] = agreement->next_send = 0;
	}
	/* Not before: they may die between an offer and its use, and their kernel then goes on with the old key. */
	if (they_use_what_we_installed(agreement) && !agreement->tidy_at[MACSEC_RECEIVE])
		agreement->tidy_at[MACSEC_RECEIVE] = now + IN_FLIGHT;
}

/* An offer leaves OFFER_MADE for good, whatever the kernel says, so its key is never installed twice. */
static void use_our_offer(struct agreement *agreement, u64 now)
{
	struct key_frame *ours = &agreement->ours;
	const struct link_key *data = key_named(agreement, KEY_DATA, ours->offer.keys[KEY_DATA]);

	ours->offer_state = OFFER_NONE;
	if (!install(agreement, MACSEC_SEND, ours))
		return;
	ours->offer_state = OFFER_IN_USE;
	agreement->tidy_at[MACSEC_SEND] = now + IN_FLIGHT;
	agreement->next_send = 0;
	if (data)
		warnx("link %s sends with a new key, of epoch %u", agreement->name, data->epoch);
	else
		warnx("link %s sends with a new key, of the control epoch alone", agreement->name);
}

/* The key for sending if they have it too, or else any that they have. */
static bool choose_key(const struct agreement *agreement, enum key_kind kind, u8 *name)
{
	const struct link_key *best = NULL;

	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		const struct link_key *key = key_named(agreement, kind, agreement->theirs.keys[kind][i]);

		if (key && (!best || key->sends))
			best = key;
	}
	if (best)
		memcpy(name, best->name, sizeof(best->name));
	return best;
}

static void renew_our_offer(struct agreement *agreement)
{
	struct key_frame *ours = &agreement->ours, *theirs = &agreement->theirs;
	bool stands = ours->offer_state == OFFER_IN_USE ? same(theirs->installed, ours->offer.nonce) :
							  same(theirs->challenge, ours->offer.challenge);
	struct offer offer = {};
	int sending;

	choose_key(agreement, KEY_DATA, offer.keys[KEY_DATA]);
	if (!choose_key(agreement, KEY_BASE, offer.keys[KEY_BASE]) ||
	    (ours->offer_state != OFFER_NONE && stands && same(offer.keys, ours->offer.keys)))
		return;
	/* The kernel knows, also after our restart, which association the other end must not replace. */
	sending = macsec_sending(&agreement->device);
	if (sending < 0)
		return;
	offer.association = (sending + 1) % MACSEC_ASSOCIATIONS;
	randombytes_buf(offer.nonce, sizeof(offer.nonce));
	memcpy(offer.challenge, theirs->challenge, sizeof(offer.challenge));
	ours->offer = offer;
	ours->offer_state = OFFER_MADE;
	if (!agreement->error)
		agreement->next_send = 0;
}

static bool is_authentic(const struct agreement *agreement, const struct key_frame *frame)
{
	u8 mac[AGREEMENT_MAC_LEN];

	if (frame->version != VERSION || frame->end != !agreement->ours.end ||
	    !same(frame->identifier, agreement->ours.identifier) || frame->offer.association >= MACSEC_ASSOCIATIONS)
		return false;
	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		authenticate(mac, &agreement->keys[KEY_BASE][i], frame);
		if (agreement->keys[KEY_BASE][i].epoch && !crypto_verify_32(mac, frame->mac))
			return true;
	}
	return false;
}

void agreement_receive(struct agreement *agreement, const struct key_frame *frame, u64 now)
{
	if (!is_authentic(agreement, frame))
		return;
	agreement->theirs = *frame;
	agreement->heard_at = now;
	take_their_offer(agreement, now);
	if (agreement->ours.offer_state == OFFER_MADE && same(frame->installed, agreement->ours.offer.nonce))
		use_our_offer(agreement, now);
	renew_our_offer(agreement);
	if (!agreement_is_settled(agreement) && agreement->next_send > now + UNSETTLED_INTERVAL)
		agreement->next_send = now + UNSETTLED_INTERVAL;
}

static void tidy(struct agreement *agreement, enum macsec_direction direction, u64 now)
{
	int kept;

	if (!agreement->tidy_at[direction] || now < agreement->tidy_at[direction])
		return;
	kept = direction == MACSEC_SEND ? macsec_sending(&agreement->device) : agreement->receiving;
	if (kept < 0)
		return;
	macsec_keep_only(&agreement->device, direction, kept);
	agreement->tidy_at[direction] = NEVER;
}

u32 agreement_tick(struct agreement *agreement, u64 now, struct key_frame frames[HOPPER_LIVE_EPOCHS])
{
	u32 count = 0;

	tidy(agreement, MACSEC_SEND, now);
	tidy(agreement, MACSEC_RECEIVE, now);
	if (now < agreement->next_send)
		return 0;
	renew_our_offer(agreement);
	agreement->next_send = now + (agreement_is_settled(agreement) ? SETTLED_INTERVAL : UNSETTLED_INTERVAL);
	for (int kind = 0; kind < KEY_KINDS; kind++)
		for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++)
			memcpy(agreement->ours.keys[kind][i], agreement->keys[kind][i].name, AGREEMENT_NAME_LEN);
	/* One under each base key, since the other end may have only one of them. */
	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		if (!agreement->keys[KEY_BASE][i].epoch)
			continue;
		frames[count] = agreement->ours;
		authenticate(frames[count++].mac, &agreement->keys[KEY_BASE][i], &agreement->ours);
	}
	return count;
}
