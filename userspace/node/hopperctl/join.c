// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "datapath/loader.h"
#include "hopperctl/certificate.h"
#include "hopperctl/join.h"
#include "joining/frames.h"

static int take_controller(struct applicant *applicant, const char *text, bool may_change)
{
	u8 point[HOPPER_POINT_LEN], shared[HOPPER_POINT_LEN];
	size_t len;

	if (sodium_hex2bin(point, sizeof(point), text, strlen(text), ": \t\r\n", &len, NULL) || len != sizeof(point) ||
	    !hopper_x25519(applicant->is.pair.secret, point, shared))
		return fail("\"%s\" is not a controller's public key; 'hopper keys' prints its 64 digits", text);
	explicit_bzero(shared, sizeof(shared));
	if (!memcmp(point, applicant->is.controller, sizeof(point)))
		return 0;
	if (applicant_has_controller(applicant) && !may_change)
		return fail("this node has joined a controller with another key; check that, or add --force");
	/* A certificate's signature names the controller. */
	applicant->is.signature_len = applicant->is.certificates_len = 0;
	memcpy(applicant->is.controller, point, sizeof(point));
	return 0;
}

static int read_or_make(const struct store *store, struct applicant *applicant, bool new_key)
{
	int found = applicant_read(store, applicant);
	u8 controller[HOPPER_POINT_LEN];

	if (found <= 0 || new_key) {
		memcpy(controller, applicant->is.controller, sizeof(controller));
		applicant_make(applicant);
		memcpy(applicant->is.controller, controller, sizeof(controller));
	}
	return found < 0 && !new_key ? -1 : 0;
}

/* Stores what the wish changes, unless some of it is wrong. */
static int prepare(const struct join_wish *wish, struct applicant *applicant, bool needs_controller)
{
	struct store store;
	int result;

	store_open(&store, wish->state);
	result = read_or_make(&store, applicant, wish->new_key);
	if (!result && wish->controller)
		result = take_controller(applicant, wish->controller,
					 wish->force || faccessat(store.folder, LAST_BUNDLE, F_OK, 0));
	if (!result && needs_controller && !applicant_has_controller(applicant))
		result = fail("the first join needs the controller's public key, which 'hopper keys' prints");
	if (!result && wish->certificate)
		result = certificate_read(applicant, wish->certificate) ?: certificate_sign(applicant, wish->key);
	result = result ?: applicant_write(&store, applicant);
	store_close(&store);
	return result;
}

int join_print_fingerprint(const char *state, bool new_key)
{
	char fingerprint[HOPPER_FINGERPRINT_SIZE];
	struct applicant applicant;
	int result = prepare(&(struct join_wish){ .state = state, .new_key = new_key }, &applicant, false);

	if (!result) {
		hopper_join_fingerprint(applicant.is.pair.point, fingerprint);
		puts(fingerprint);
	}
	explicit_bzero(&applicant, sizeof(applicant));
	return result;
}

/* Tells the joiner what the node has already. */
static int look_at_node(const char *state, struct hopper_joiner *joiner)
{
	struct hopper_identity identity;
	struct held current;
	struct store store;
	int result = 0;

	store_peek(&store, state);
	if (state_read_current(&store, &current) && !current.bundle.summary.legacy.rates[HOPPER_RULE_JOIN])
		result = fail("the bundle in force lets nothing of joining through; list \"%s\" under 'joining' in the "
			      "policy, or run 'hopperctl unload' first",
			      current.bundle.summary.node);
	else if (current.file.len && state_read_identity(&store, &current.bundle.summary, &identity))
		hopper_joiner_has(joiner, &identity, &current.bundle.summary, current.bundle.settings);
	explicit_bzero(&identity, sizeof(identity));
	held_wipe(&current);
	store_close(&store);
	return result;
}

static void send_frame(struct hopper_joiner *joiner, const struct hopper_join_place *to, const u8 *frame, size_t len)
{
	frames_send(*(int *)joiner->owner, to, frame, len);
}

/* Returns 1 if the node needs none. */
static int await_enrolment(struct hopper_joiner *joiner, int socket, u32 seconds)
{
	u64 deadline = seconds ? boot_time() + 1000ull * seconds : ~0ull, now;
	struct pollfd source = { socket, POLLIN, 0 };
	char said[FAILURE_SIZE] = "";
	struct join_frame frame;

	while ((now = boot_time()) < deadline) {
		u64 next = hopper_joiner_tick(joiner, now);
		enum hopper_join_outcome outcome = HOPPER_JOIN_PENDING;

		if (joiner->problem && strcmp(joiner->problem, said))
			warnx("waiting: %s", strcpy(said, joiner->problem));
		if (poll(&source, 1, MIN(next, deadline) - now) > 0 && frames_receive(socket, &frame))
			outcome = hopper_joiner_receive(joiner, &frame.from, frame.bytes, frame.len, boot_time());
		if (outcome == HOPPER_JOIN_REFUSED)
			return fail("refused: %s", joiner->problem);
		if (outcome != HOPPER_JOIN_PENDING)
			return outcome == HOPPER_JOIN_NEEDLESS;
	}
	return fail("not joined in time: %s", joiner->problem ?: "no answer has come");
}

static int knock(const struct join_wish *wish, const struct applicant *applicant, int socket, struct held *held)
{
	char fingerprint[HOPPER_FINGERPRINT_SIZE];
	struct hopper_joiner joiner;
	struct buffer enrolment;
	int result;

	if (buffer_reserve(&enrolment))
		return -1;
	hopper_join_fingerprint(applicant->is.pair.point, fingerprint);
	warnx("joining with the key %s%s", fingerprint, applicant->is.certificates_len ? ", and a certificate" : "");
	frames_listen(socket);
	hopper_joiner_start(&joiner, send_frame, &socket, &applicant->is, enrolment.bytes, HOPPER_BUNDLE_MAX);
	result = look_at_node(wish->state, &joiner) ?: await_enrolment(&joiner, socket, wish->seconds);
	if (result > 0) {
		warnx("already joined, and that enrolment is still good");
		result = loader_restore(wish->state, held);
	} else if (!result) {
		result = loader_join(wish->state, enrolment.bytes, joiner.len, wish->force ? LOAD_FORCED : LOAD_BY_HAND,
				     held);
	}
	hopper_joiner_stop(&joiner);
	buffer_wipe(&enrolment);
	return result < 0 ? -1 : 0;
}

int join(const struct join_wish *wish, struct held *held)
{
	int socket = frames_open(), result;
	struct applicant applicant;

	if (socket < 0)
		return fail_errno("cannot open a packet socket");
	result = prepare(wish, &applicant, true) ?: knock(wish, &applicant, socket, held);
	explicit_bzero(&applicant, sizeof(applicant));
	close(socket);
	return result;
}
