// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fcntl.h>
#include <inttypes.h>

#include "channel/enrolment.h"
#include "channel/keep.h"
#include "datapath/expiry.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/loader.h"
#include "datapath/relay_program.h"

#define KEYS_STAY "%s: %s; the keys in force stay"

static int restore(const struct store *store, struct held *held)
{
	struct load load = { .name = "the stored bundle", .mode = LOAD_UNATTENDED };
	const char *error = state_read_good(store, held);
	const struct hopper_summary *summary = &held->bundle.summary;
	struct held trial;
	u64 ended;

	if (error)
		return fail("cannot read %s/" LAST_BUNDLE ": %s", store->path, error);
	store_discard(store);
	/* What a crash left in force but not stored was never reported, so going back on it is safe. */
	load.may_be_older = state_read_identity(store, summary, NULL);
	load.may_be_older |= state_read_trial(store, held, &trial);
	if (trial.trial_end > boot_time() / 1000 && !expiry_load(store, &trial, &load)) {
		held_wipe(held);
		*held = trial;
		return 0;
	}
	ended = trial.bundle.summary.serial;
	held_wipe(&trial);
	if (expiry_load(store, held, &load))
		return -1;
	if (ended)
		warnx("the trial of serial %" PRIu64 " was not confirmed: back at serial %" PRIu64, ended,
		      summary->serial);
	state_remove(store, summary, &trial_kind);
	return 0;
}

/* For a file that has nothing new. */
static int restore_instead(const struct store *store, struct held *held)
{
	held_wipe(held);
	return restore(store, held) ?: 1;
}

/* Fills in what the bundle keeps of `old`, which it wipes, and parses the result. */
static int complete(struct held *held, struct held *old, const char *name)
{
	const char *error = hopper_bundle_resolve(held->file.bytes, &held->file.len, BUFFER_ROOM,
						  old->file.bytes ? &old->bundle : NULL);

	held_wipe(old);
	error = error ?: held_parse(held);
	return error ? fail(KEYS_STAY, name, error) : 0;
}

/* The bundle is on the disk before it is in force, and replaces the stored one only once it is. */
static int load_and_store(const struct store *store, const struct held *held, const struct load *load)
{
	char name[NAME_MAX];
	struct held back;

	if (state_draft(store, held, name))
		return -1;
	if (expiry_load(store, held, load)) {
		store_discard(store);
		return -1;
	}
	if (store_commit(store, name)) {
		restore(store, &back);
		held_wipe(&back);
		return -1;
	}
	if (!held->trial_end)
		state_remove(store, &held->bundle.summary, &trial_kind);
	return 0;
}

/* The identity is stored last, so that an enrolment which was cut short is done again. */
static int enrol(const struct store *store, struct held *held, const struct hopper_identity *identity, struct load load)
{
	const struct hopper_summary *summary = &held->bundle.summary;
	struct hopper_identity stored;
	bool enrolled, same, has_bundle;
	struct held good;

	has_bundle = !state_read_good(store, &good);
	if (has_bundle && state_read_identity(store, &good.bundle.summary, &stored)) {
		explicit_bzero(stored.key, sizeof(stored.key));
		if (!memcmp(stored.identifier, identity->identifier, sizeof(stored.identifier))) {
			held_wipe(&good);
			return restore_instead(store, held);
		}
	}
	if (complete(held, &good, load.name))
		return -1;
	enrolled = state_read_identity(store, summary, &stored);
	explicit_bzero(stored.key, sizeof(stored.key));
	same = enrolled && !memcmp(stored.identifier, identity->identifier, sizeof(stored.identifier));
	/* A unit file may still name the enrolment before the present one. */
	if (enrolled && load.mode == LOAD_UNATTENDED && identity->number < stored.number)
		return fail("%s: older: it is installation %u, and this is %u; the keys in force stay", load.name,
			    identity->number, stored.number);
	load.may_be_older = true;
	load.enrols = same ? NULL : identity;
	if (load_and_store(store, held, &load) || (!same && state_write_identity(store, summary, identity)))
		return -1;
	if (load.has_joined)
		warnx("joined as \"%s\", installation %u", summary->node, identity->number);
	else
		warnx("enrolled as \"%s\", installation %u; delete %s, which holds this node's key", summary->node,
		      identity->number, load.name);
	return 0;
}

static int load_enrolment(const struct store *store, struct held *held, const struct load *load)
{
	struct hopper_enrolment enrolment;
	const char *error = hopper_enrolment_parse(&enrolment, held->file.bytes, held->file.len);
	int result;

	if (error)
		return fail(KEYS_STAY, load->name, error);
	buffer_keep(&held->file, enrolment.bundle - held->file.bytes, enrolment.bundle_len);
	result = enrol(store, held, &enrolment.identity, *load);
	explicit_bzero(&enrolment, sizeof(enrolment));
	return result;
}

/* Whether the node is enrolled, and has had all that a bundle like `file` can tell it. `file` may be null. */
static bool controller_knows_better(const struct store *store, const struct hopper_summary *file)
{
	struct held good;
	bool better = !state_read_good(store, &good) && state_read_identity(store, &good.bundle.summary, NULL) &&
		      (!file || hopper_bundle_succession(file, &good.bundle.summary) == HOPPER_SUCCEEDS);

	held_wipe(&good);
	return better;
}

static int load_bundle(const struct store *store, struct held *held, const struct load *load)
{
	const char *error = held_parse(held);

	if (error)
		return fail(KEYS_STAY, load->name, error);
	if (load->mode == LOAD_UNATTENDED && controller_knows_better(store, &held->bundle.summary))
		return restore_instead(store, held);
	if (expiry_load(store, held, load))
		return -1;
	if (store_write(store, LAST_BUNDLE, held->file.bytes, held->file.len))
		warnx("warning: the keys are in force, but hopperd cannot bring them back after a restart");
	else
		state_remove(store, &held->bundle.summary, &trial_kind);
	return 0;
}

static int finish(struct store *store, struct held *held, int result)
{
	if (result < 0)
		held_wipe(held);
	store_close(store);
	return result;
}

int loader_load(const char *state, const char *path, enum load_mode mode, struct held *held)
{
	const struct load load = { .name = path, .mode = mode };
	struct store store;
	int error, result;

	*held = (struct held){};
	error = buffer_read(&held->file, AT_FDCWD, path) ? errno : 0;
	store_open(&store, state);
	/* An enrolment is meant to be deleted. */
	if (error == ENOENT && mode == LOAD_UNATTENDED && controller_knows_better(&store, NULL))
		result = restore_instead(&store, held);
	else if (error)
		result = fail("cannot read %s: %s", path, strerror(error));
	else if (hopper_is_enrolment(held->file.bytes, held->file.len))
		result = load_enrolment(&store, held, &load);
	else
		result = load_bundle(&store, held, &load);
	return finish(&store, held, result);
}

int loader_join(const char *state, const u8 *bytes, size_t len, enum load_mode mode, struct held *held)
{
	const struct load load = { .name = "the controller's enrolment", .mode = mode, .has_joined = true };
	struct store store;

	*held = (struct held){};
	if (buffer_reserve(&held->file))
		return -1;
	buffer_append(&held->file, bytes, len);
	store_open(&store, state);
	return finish(&store, held, load_enrolment(&store, held, &load));
}

int loader_restore(const char *state, struct held *held)
{
	struct store store;

	store_open(&store, state);
	return finish(&store, held, restore(&store, held));
}

int loader_accept(const char *state, const u8 *bytes, size_t len, u32 trial_seconds, struct held *held)
{
	const struct load load = { .name = "the controller's bundle", .mode = LOAD_UNATTENDED };
	struct held current;
	struct store store;

	*held = (struct held){ .trial_end = trial_seconds ? (boot_time() + 999) / 1000 + trial_seconds : 0 };
	if (buffer_reserve(&held->file))
		return -1;
	buffer_append(&held->file, bytes, len);
	store_open(&store, state);
	/* It was on its way when the operator unloaded the node. */
	if (!state_read_current(&store, &current))
		return finish(&store, held, fail("%s/" LAST_BUNDLE " is gone: enrol this node again", state));
	return finish(&store, held, complete(held, &current, load.name) ?: load_and_store(&store, held, &load));
}

static int forget(const struct store *store, const struct hopper_summary *owner)
{
	return state_remove(store, owner, &identity_kind)      ?:
		       state_remove(store, owner, &trial_kind) ?:
								 state_remove(store, owner, &source_kind);
}

int loader_unload(const char *state)
{
	struct store store;
	struct held good;
	struct node node;
	int result;

	store_open(&store, state);
	result = node_open(&node, NULL) ?: node_unload(&node, &store);
	if (!result && node_summary(&node))
		result = forget(&store, node_summary(&node));
	if (!state_read_good(&store, &good))
		result = result ?: forget(&store, &good.bundle.summary);
	relay_detach();
	if (!result && relay_record(good.bundle.settings))
		result = state_remove(&store, &good.bundle.summary, &relay_floors_kind);
	result = result ?: store_remove(&store, LAST_BUNDLE);
	store_discard(&store);
	held_wipe(&good);
	node_close(&node);
	store_close(&store);
	return result;
}

int loader_save(const char *state)
{
	struct held current = {};
	struct host host;
	struct store store;
	int result;

	store_open(&store, state);
	result = host_open(&host, NULL);
	if (!result && host.has_keys)
		result = host_save_heads(&host, &store) ?: host_needs_lease(&host);
	else if (!result && (host.socket || endpoint.state) && state_read_current(&store, &current))
		result = hopper_is_host(&current.bundle.summary) || current.bundle.summary.is_delegate;
	held_wipe(&current);
	host_close(&host);
	store_close(&store);
	return result;
}
