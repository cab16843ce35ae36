/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "loader.h"
#include "channel/enrolment.h"
#include "channel/keep.h"
#include "macs.h"
#include "base/records.h"
#include "windows.h"

#define STORED_BUNDLE "hopper/bundle"

/* In a bundle's preamble. */
enum { DOMAIN_ID_AT = 12, SERIAL_AT = 28 };

static const char cannot_store[] = "the settings cannot store it";

static u64 bundles[2][HOPPER_BUNDLE_ROOM / 8] HOPPER_BUNDLES_PLACE;
static u32 in_force;
static size_t len_in_force;
static u64 trial_end;

struct candidate {
	struct hopper_bundle bundle;
	size_t len;
	u64 trial_end;
	struct hopper_lease lease; /* zeros to go on with the present one */
	bool stranger; /* its epochs have nothing to do with those in force */
};

u8 *hopper_incoming(void)
{
	return (u8 *)bundles[!in_force];
}

bool hopper_loader_current(struct hopper_bundle *bundle)
{
	return !hopper_bundle_parse(bundle, (const u8 *)bundles[in_force], len_in_force);
}

u64 hopper_loader_trial_end(void)
{
	return trial_end;
}

static void swap(void *argument)
{
	const struct candidate *candidate = argument;
	const struct hopper_keyring old = hopper_node.keyring;
	struct hopper_keyring *keyring = &hopper_node.keyring;

	if (candidate->lease.end) {
		hopper_node.instance = candidate->lease.instance;
		hopper_node.unused_sequence = candidate->lease.start;
		hopper_node.lease_end = candidate->lease.end;
	}
	in_force = !in_force;
	len_in_force = candidate->len;
	trial_end = candidate->trial_end;
	hopper_keyring_index(keyring, &candidate->bundle,
			     bundles[in_force] + (len_in_force + 7) / 8);
	hopper_keyring_number(keyring, candidate->lease.end ? NULL : &old,
			      hopper_node.unused_sequence);
	hopper_retire_windows(candidate->stranger ? NULL : keyring);
	hopper_forget_flow_keys();
	hopper_node.control_turn = 0;
}

/* Every load ends here, so that no retired or refused key stays in memory. */
static const char *finish(struct candidate *candidate, bool new_lease, const char *refusal)
{
	struct hopper_identity identity;

	if (!refusal && candidate->len && (new_lease || !hopper_node.lease_end)) {
		hopper_lease_take(
			&candidate->lease,
			HOPPER_HAS(FOLLOW) && hopper_identity_read(&identity) ? &identity : NULL);
		hopper_wipe(&identity, sizeof(identity));
	}
	if (!refusal) {
		hopper_between_packets(swap, candidate);
	}
	hopper_wipe(hopper_incoming(), HOPPER_BUNDLE_ROOM);
	return refusal;
}

static const char *parse(struct candidate *candidate)
{
	if (candidate->len > HOPPER_BUNDLE_ROOM) {
		return "it needs more than CONFIG_HOPPER_BUNDLE_ROOM";
	}
	return hopper_bundle_parse(&candidate->bundle, hopper_incoming(), candidate->len) ?:
		       hopper_keyring_refusal(&candidate->bundle,
					      HOPPER_BUNDLE_ROOM - candidate->len);
}

enum { MAY_BE_OLDER = 1, MAY_BE_FOREIGN = 2, MAY_KEEP = 4 };

/*
 * With no bundle in force, reads whose the stored one was, though it cannot be used. Damage there
 * makes every bundle a stranger. False if the device has never had keys, or has forgotten them.
 */
static bool recall_owner(struct hopper_summary *owner)
{
	u8 *stored = (u8 *)bundles[in_force];
	struct hopper_records records = { stored + HOPPER_PREAMBLE_LEN,
					  stored + HOPPER_BUNDLE_ROOM - HOPPER_RECORD_HEADER_LEN -
						  sizeof(owner->node) };
	bool found = hopper_setting_read(STORED_BUNDLE, stored, HOPPER_BUNDLE_ROOM);
	const u8 *name = hopper_records_next(&records, HOPPER_RECORD_NODE);
	struct hopper_identity identity;

	memcpy(owner->domain_id, stored + DOMAIN_ID_AT, sizeof(owner->domain_id));
	owner->serial = hopper_get_be(64, stored + SERIAL_AT);
	if (name && hopper_record_len(name) < sizeof(owner->node)) {
		memcpy(owner->node, name, hopper_record_len(name));
	}
	hopper_wipe(stored, HOPPER_BUNDLE_ROOM);
	/* The bundle is stored before the enrolment and removed after it, so this is damage too. */
	found |= HOPPER_HAS(FOLLOW) && hopper_identity_read(&identity);
	hopper_wipe(&identity, sizeof(identity));
	return found;
}

static __attribute__((noinline)) const char *examine(struct candidate *candidate, u32 leave)
{
	struct hopper_bundle old;
	bool has_old = hopper_loader_current(&old);
	enum hopper_succession succession;
	const char *error = NULL;

	if (HOPPER_HAS(FOLLOW) && leave & MAY_KEEP) {
		error = hopper_bundle_resolve(hopper_incoming(), &candidate->len,
					      HOPPER_BUNDLE_ROOM, has_old ? &old : NULL);
	}
	error = error ?: parse(candidate);
	if (error || !(has_old || recall_owner(&old.summary))) {
		return error;
	}
	succession = hopper_bundle_succession(&old.summary, &candidate->bundle.summary);
	candidate->stranger = succession == HOPPER_OTHER_DOMAIN || succession == HOPPER_OTHER_NODE;
	if (candidate->stranger && !(leave & MAY_BE_FOREIGN)) {
		if (!has_old) {
			return "the stored bundle is unusable, and seems to be another node's";
		}
		return succession == HOPPER_OTHER_NODE ? "it is for another node" :
							 "it is for another domain";
	}
	return succession == HOPPER_OLDER && !(leave & MAY_BE_OLDER) ?
		       "it is older than the one in force" :
		       NULL;
}

/* An enrolment goes before another node's bundle comes, so that no power cut leaves the two
 * together. */
static const char *store(const struct candidate *candidate)
{
	if (HOPPER_HAS(FOLLOW) && candidate->stranger && !hopper_identity_write(NULL)) {
		return cannot_store;
	}
	return hopper_setting_write(STORED_BUNDLE, hopper_incoming(), candidate->len) ?
		       NULL :
		       cannot_store;
}

const char *hopper_loader_restore(void)
{
	struct candidate candidate = { .len = hopper_setting_read(STORED_BUNDLE, hopper_incoming(),
								  HOPPER_BUNDLE_ROOM) };

	return finish(&candidate, false, candidate.len ? parse(&candidate) : NULL);
}

const char *hopper_loader_take_update(size_t len, u32 trial_seconds)
{
	struct candidate candidate = {
		.len = len,
		.trial_end = trial_seconds ? hopper_uptime() + 1000ull * trial_seconds : 0
	};

	return finish(&candidate, false,
		      examine(&candidate, MAY_KEEP) ?:
			      trial_seconds	    ? NULL :
						      store(&candidate));
}

/* The identity is stored last, so that an enrolment which was cut short is done again. */
static const char *enrol(struct candidate *candidate, u32 leave)
{
	struct hopper_enrolment enrolment;
	struct hopper_identity stored;
	const char *error = hopper_enrolment_parse(&enrolment, hopper_incoming(), candidate->len);
	bool enrolled = hopper_identity_read(&stored);

	if (!error && enrolled && len_in_force &&
	    !memcmp(stored.identifier, enrolment.identity.identifier, sizeof(stored.identifier))) {
		/* Its key is long out of date. */
		hopper_wipe(hopper_incoming(), HOPPER_BUNDLE_ROOM);
	} else {
		if (!error) {
			candidate->len = enrolment.bundle_len;
			memmove(hopper_incoming(), enrolment.bundle, candidate->len);
			hopper_wipe(hopper_incoming() + candidate->len,
				    HOPPER_BUNDLE_ROOM - candidate->len);
			error = examine(candidate, leave | MAY_BE_OLDER | MAY_KEEP);
		}
		if (!error && enrolled && !leave && enrolment.identity.number < stored.number) {
			error = "it is older than this node's enrolment";
		}
		error = error ?: store(candidate);
		if (!error && !hopper_identity_write(&enrolment.identity)) {
			error = cannot_store;
		}
		finish(candidate, true, error);
	}
	hopper_wipe(&enrolment, sizeof(enrolment));
	hopper_wipe(&stored, sizeof(stored));
	return error;
}

const char *hopper_loader_take_file(size_t len, bool force)
{
	struct candidate candidate = { .len = len };
	u32 leave = force ? MAY_BE_OLDER | MAY_BE_FOREIGN : 0;

	if (len > HOPPER_BUNDLE_ROOM || !hopper_is_enrolment(hopper_incoming(), len)) {
		return finish(&candidate, false, examine(&candidate, leave) ?: store(&candidate));
	}
	if (!HOPPER_HAS(FOLLOW)) {
		return finish(&candidate, false,
			      "it is an enrolment, and CONFIG_HOPPER_FOLLOW is off");
	}
	return enrol(&candidate, leave);
}

const char *hopper_loader_forget(void)
{
	struct candidate nothing = { .stranger = true };

	return finish(&nothing, false, store(&nothing));
}
