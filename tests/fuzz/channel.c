// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The input is a list of steps against a node's client: a byte that says which, and a part. The harness plays a
 * controller that has the keys, so that the fuzzer's bytes also reach what lies behind the seal.
 */
#include "channel/client.h"
#include "fuzz.h"
#include "hopperd/datagram.h"

enum step { RAW, GREET, RING, SEAL, SKIP, WAIT, ADD_DROPS, SET_PROBLEM, TOGGLE_FAILURES, INVITE, REST, STEPS };
enum { ROOM = 40 * 1024, WELCOME = 2, CALL = 3, INVITATION = 5, PROOF_AT = 30 };

static struct {
	struct hopper_association association;
	char problem[2 * HOPPER_MAX_PROBLEM];
	bool fails;
	u8 chance;
	u64 now;
} world;

/* In place of libsodium's, so that an input always does the same. */
void randombytes_buf(void *bytes, size_t len)
{
	memset(bytes, ++world.chance, len);
}

static void send(struct hopper_client *, const u8 *datagram, size_t len, bool)
{
	assert(len <= HOPPER_MAX_DATAGRAM);
	free(copy_of((struct input){ datagram, len }, 0));
}

static const char *store_key(struct hopper_client *, const struct hopper_identity *)
{
	return world.fails ? "the disk is full" : NULL;
}

static const char *install(struct hopper_client *client, u8 *bundle, size_t *len, u32)
{
	assert(bundle == client->buffer && *len && *len <= ROOM);
	*len += *len < ROOM;
	return world.fails ? world.problem : NULL;
}

static void report(struct hopper_client *, struct hopper_report *out)
{
	static const struct hopper_summary summary = { .epoch_count = 2, .control_count = 2 };
	static u64 counters[HOPPER_VERDICT_COUNT];
	static const u8 note[HOPPER_MAX_NOTE];

	memset(counters, 1, sizeof(counters));
	if (!world.fails)
		*out = (struct hopper_report){ &summary,
					       counters,
					       world.problem,
					       note,
					       sizeof(note),
					       1,
					       1,
					       1,
					       counters,
					       out->abilities,
					       1,
					       { 1, 2, 3, 4, 5, 6 },
					       { .sleeps = world.chance & 1, .asks = true } };
}

static bool deliver(struct hopper_client *client, struct input datagram)
{
	u8 *copy = copy_of(datagram, 0);
	bool authentic = hopper_client_receive(client, copy, datagram.len, world.now);

	free(copy);
	return authentic;
}

/* A hello with another type and another proof. */
static void greet(struct hopper_client *client, u8 type)
{
	static const u8 zeros[HOPPER_NONCE_LEN];
	u8 proved[1 + HOPPER_SECRET_LEN + PROOF_AT + HOPPER_NONCE_LEN] = "p", digest[HOPPER_SHA512_LEN];
	u8 *datagram = proved + 1 + HOPPER_SECRET_LEN;
	u32 generation = client->identity.generation;

	memcpy(proved + 1, client->identity.key, HOPPER_SECRET_LEN);
	hopper_channel_hello(&client->identity, zeros, datagram);
	datagram[1] = type;
	memcpy(datagram + PROOF_AT, type == CALL ? zeros : client->nonce, HOPPER_NONCE_LEN);
	hopper_sha512(proved, sizeof(proved), digest);
	memcpy(datagram + PROOF_AT, digest, HOPPER_GREETING_LEN - PROOF_AT);
	deliver(client, (struct input){ datagram, HOPPER_GREETING_LEN });
	if (client->identity.generation != generation) {
		world.association = client->association;
		world.association.up = client->association.down;
	}
}

static void seal(struct hopper_client *client, struct input message)
{
	u32 skipped = world.association.up.index - client->association.down.index;
	bool opens =
		client->associated && message.len && message.len <= HOPPER_MAX_MESSAGE && skipped <= HOPPER_MAX_SKIP;
	u8 *datagram = malloc(HOPPER_MESSAGE_AT + message.len + HOPPER_SEAL_LEN);

	memcpy(datagram + HOPPER_MESSAGE_AT, message.bytes, message.len);
	message = (struct input){ datagram, hopper_channel_seal(&world.association, datagram, message.len) };
	assert(deliver(client, message) == opens);
	assert(!deliver(client, message));
	free(datagram);
}

static const u8 address[16] = { 10, 0, 1, 10 };

/* Whatever is read of an epoch must pack to the same bytes. */
static void unpack(const u8 *bytes, size_t len)
{
	u8 *copy = copy_of((struct input){ bytes, len }, 0), packed[PACKED_EPOCH_SIZE];
	struct control_epoch epoch;
	size_t used = control_epoch_unpack(&epoch, copy, len);

	assert(!used || (used <= len && control_epoch_pack(&epoch, packed) == used && !memcmp(packed, bytes, used)));
	free(copy);
}

static void invite(struct hopper_client *client, struct input contents)
{
	u8 derived[1 + HOPPER_SECRET_LEN + HOPPER_INVITED_AT + sizeof(address)] = "i", key[HOPPER_SHA512_LEN];
	size_t len = HOPPER_INVITED_AT + contents.len + HOPPER_SEAL_LEN, opened;
	u8 *datagram = malloc(len);

	hopper_channel_hello(&client->identity, client->nonce, datagram);
	datagram[1] = INVITATION;
	memcpy(derived + 1, client->identity.key, HOPPER_SECRET_LEN);
	memcpy(derived + 1 + HOPPER_SECRET_LEN, datagram, HOPPER_INVITED_AT);
	memcpy(derived + sizeof(derived) - sizeof(address), address, sizeof(address));
	hopper_sha512(derived, sizeof(derived), key);
	memcpy(datagram + HOPPER_INVITED_AT, contents.bytes, contents.len);
	hopper_aead_encrypt(key, (u8[HOPPER_NONCE_LEN]){ 0 }, datagram, HOPPER_INVITED_AT, datagram + HOPPER_INVITED_AT,
			    contents.len);
	assert(!deliver(client, (struct input){ datagram, len }));
	opened = hopper_channel_open_invitation(&client->identity, address, datagram, len);
	assert(opened == (len <= HOPPER_MAX_DATAGRAM ? contents.len : 0));
	unpack(datagram + HOPPER_INVITED_AT, opened);
	if (opened)
		hopper_client_call(client, world.now);
	free(datagram);
}

/* The fuzzer has no key, so a datagram of its own changes nothing. */
static void forge(struct hopper_client *client, struct input datagram)
{
	u8 *copy = copy_of(datagram, 0);
	struct hopper_client before;

	assert(!hopper_channel_open_invitation(&client->identity, address, copy, datagram.len));
	free(copy);
	memcpy(&before, client, sizeof(before));
	assert(!deliver(client, datagram) && !memcmp(&before, client, sizeof(before)));
}

static void take_step(struct hopper_client *client, enum step step, struct input part)
{
	struct hopper_reported_drop drops[HOPPER_BATCH_DROPS + 1] = {};
	u8 lost[HOPPER_MESSAGE_AT + HOPPER_SEAL_LEN];

	switch (step) {
	case RAW:
		return forge(client, part);
	case GREET:
		return greet(client, WELCOME);
	case RING:
		return greet(client, CALL);
	case SEAL:
		return seal(client, part);
	case INVITE:
		return invite(client, part);
	case REST:
		hopper_client_rest(client);
		return hopper_client_wake(client, world.now);
	case SKIP:
		for (u8 count = take_byte(&part); count; count--)
			hopper_channel_seal(&world.association, lost, 0);
		return;
	case WAIT:
		world.now += 100 * take_byte(&part);
		return;
	case ADD_DROPS:
		memcpy(drops, part.bytes, part.len < sizeof(drops) ? part.len : sizeof(drops));
		return hopper_client_add_drops(client, drops, part.len % (HOPPER_BATCH_DROPS + 2));
	case SET_PROBLEM:
		memcpy(world.problem, part.bytes, part.len % sizeof(world.problem));
		return hopper_client_changed(client);
	default:
		world.fails = !world.fails;
	}
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	static const struct hopper_client_ops ops = { send, store_key, install, report };
	static const struct hopper_identity identity = { "identity", "a key", 0, 1 };
	struct input input = { bytes, len };
	struct hopper_client client;
	u8 *buffer = malloc(ROOM);

	memset(&world, 0, sizeof(world));
	hopper_client_start(&client, &ops, NULL, &identity, buffer, ROOM);
	while (input.len) {
		enum step step = take_byte(&input) % STEPS;

		take_step(&client, step, take_part(&input));
		assert(hopper_client_tick(&client, world.now) > world.now);
	}
	hopper_client_stop(&client);
	free(buffer);
	return 0;
}
