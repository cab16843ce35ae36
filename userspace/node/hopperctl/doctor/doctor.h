/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperctl doctor. It changes nothing: each check says what it found, and which command would mend that. */
#ifndef HOPPER_DOCTOR_H
#define HOPPER_DOCTOR_H

#include "base/interfaces.h"
#include "base/json.h"
#include "datapath/survey.h"
#include "hopperctl/doctor/watch.h"

enum grade { OK, WARNING, PROBLEM };

/* What a link has to do with tagged packets. */
enum use {
	USE_VERIFIED = 1, /* our XDP program is on it */
	USE_PLANNED = 2, /* it should be */
	USE_OUTSIDE = 4, /* it holds a host's address, or is a delegate's outside */
	USE_INSIDE = 8,
	USE_ABOVE = 16, /* a bridge, bond or VLAN device above a forwarder's port */
	USE_POSSIBLE = 32, /* nothing is known yet of this node's role */
	USE_TAGGED = USE_VERIFIED | USE_PLANNED | USE_OUTSIDE | USE_ABOVE | USE_POSSIBLE,
};

struct exam {
	const char *state;
	u32 seconds; /* to watch the drops for */
	struct node node;
	const struct hopper_summary *summary; /* null without keys */
	struct held stored; /* the bundle that the state folder has for this node, if any */
	bool enrolled;
	struct survey survey;
	struct links links;
	u8 *uses; /* one for each link */
	u64 counters[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT];
	struct watch watch;

	json_t *json; /* the findings so far, or null to print them as text */
	const char *check; /* the one that is running */
	u32 findings[PROBLEM + 1];
	u32 findings_before; /* that check */
};

/* Watches the drops for `seconds`. Returns -1 if it found a problem. */
int doctor(const char *state, u32 seconds, bool json);

/* For the checks. `fix` may be null. */
void finding(struct exam *exam, enum grade grade, const char *fix, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
/* Whether the running check has found nothing so far. */
bool nothing_found(const struct exam *exam);
/* The controller that the stored bundle has this node talk to, or null. */
const struct hopper_controller *control_peer(const struct exam *exam);
/* The text lasts until the program ends, which is soon. */
const char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline u8 use_of(const struct exam *exam, const struct link *link)
{
	return link ? exam->uses[link - exam->links.all] : 0;
}

void check_kernel(struct exam *exam);
void check_module(struct exam *exam);
void check_secure_boot(struct exam *exam);
void check_next_kernel(struct exam *exam);

/* Fills in `uses`. */
void survey_links(struct exam *exam);
void check_interfaces(struct exam *exam);
void check_neighbours(struct exam *exam);
void check_xdp(struct exam *exam);
void check_offloads(struct exam *exam);
void check_mtu(struct exam *exam);
void check_cards(struct exam *exam);

void check_firewall(struct exam *exam);
void check_nat(struct exam *exam);
void check_bridges(struct exam *exam);
void check_numbers(struct exam *exam);

void check_keys(struct exam *exam);
void check_state(struct exam *exam);
void check_bypass(struct exam *exam);
void check_daemon(struct exam *exam);
void check_controller(struct exam *exam);
void check_clones(struct exam *exam);
void check_drops(struct exam *exam);

void check_relay(struct exam *exam);

#endif
