/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A node's way to an enrolment by its key pair, as docs/joining.md gives it. It tries until it is stopped. `now` is in
 * milliseconds, on any clock that does not go back.
 */
#ifndef HOPPER_JOINER_H
#define HOPPER_JOINER_H

#include "bundle.h"
#include "frame.h"
#include "noise.h"

#define HOPPER_JOIN_PROLOGUE "HOPPER join 1"

enum {
	HOPPER_FINGERPRINT_SIZE = 33,
	HOPPER_VOUCHED_LEN = sizeof(HOPPER_JOIN_PROLOGUE) - 1 + 2 * HOPPER_POINT_LEN,
	HOPPER_MAX_CREDENTIAL = 6000, /* the signature and the certificates together */
	HOPPER_APPLICATION_START = 37,
	HOPPER_MAX_REFUSAL = 160,
	/* In milliseconds: a node that the controller has not answered for this long joins again. */
	HOPPER_LOST_AFTER = 15000,
};

/* Who wants to join, and whom. With no certificate, both lengths are 0. */
struct hopper_applicant {
	struct hopper_key_pair pair;
	u8 controller[HOPPER_POINT_LEN];
	const u8 *signature; /* of hopper_join_vouched(), by the key of the first certificate */
	const u8 *certificates; /* in DER, one after the other */
	u16 signature_len;
	u16 certificates_len;
};

enum hopper_join_outcome {
	HOPPER_JOIN_PENDING,
	HOPPER_JOIN_ENROLLED, /* the buffer has `len` bytes of an enrolment */
	HOPPER_JOIN_REFUSED, /* and waiting will not help; `problem` says why */
	HOPPER_JOIN_NEEDLESS, /* the enrolment that the node has is still good */
};

struct hopper_joiner;

/* `to` is null for a broadcast on every interface. */
typedef void hopper_joiner_send(struct hopper_joiner *joiner, const struct hopper_join_place *to, const u8 *frame,
				size_t len);

struct hopper_joiner {
	hopper_joiner_send *send;
	void *owner;
	const struct hopper_applicant *applicant;
	u8 *buffer;
	size_t room;
	size_t len;
	const char *problem; /* why the last attempt has failed, or null */

	u8 phase;
	u8 failures;
	u8 tries;
	u64 due;

	struct hopper_join_place greeter;
	u32 offers;
	u8 seed[HOPPER_JOIN_SEED_LEN];
	u64 bar;
	u64 rank;
	u32 searched;

	struct hopper_noise noise;
	struct hopper_join_header request;
	bool was_declined;
	u8 start[HOPPER_APPLICATION_START];
	u32 told; /* bytes of the application */
	u8 frame[HOPPER_JOIN_MAX_FRAME];
	char refusal[HOPPER_MAX_REFUSAL + 1];
};

/* As text. */
void hopper_join_fingerprint(const u8 *point, char *fingerprint);
/* The HOPPER_VOUCHED_LEN bytes that a certificate's key signs. */
void hopper_join_vouched(const struct hopper_applicant *applicant, u8 *text);

/* The applicant must last as long as the joiner. An enrolment of up to `room` bytes is put together in `buffer`. */
void hopper_joiner_start(struct hopper_joiner *joiner, hopper_joiner_send *send, void *owner,
			 const struct hopper_applicant *applicant, u8 *buffer, size_t room);
/* A node that is enrolled says what it has, so that the controller replaces nothing that could still work. */
void hopper_joiner_has(struct hopper_joiner *joiner, const struct hopper_identity *identity,
		       const struct hopper_summary *summary, struct hopper_records settings);
/* Wipes it, and what has come into the buffer. */
void hopper_joiner_stop(struct hopper_joiner *joiner);
/* Does what is due, and returns when to tick again. Call it after each frame, too. */
u64 hopper_joiner_tick(struct hopper_joiner *joiner, u64 now);
/* Takes a frame, and may overwrite it. Once it is enrolled or refused, it tries again only after an hour. */
enum hopper_join_outcome hopper_joiner_receive(struct hopper_joiner *joiner, const struct hopper_join_place *from,
					       u8 *frame, size_t len, u64 now);

#endif
