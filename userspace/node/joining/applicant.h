/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state folder's file `join`: this machine's key pair, whom it joins, and with which certificate. */
#ifndef HOPPER_APPLICANT_H
#define HOPPER_APPLICANT_H

#include "base/store.h"
#include "join/joiner.h"

struct applicant {
	struct hopper_applicant is; /* its controller is zeros until one is given */
	u8 signature[1024];
	u8 certificates[HOPPER_MAX_CREDENTIAL - 1024];
};

/* With a new key pair, and nothing else. */
void applicant_make(struct applicant *applicant);
/* Returns 1, or 0 if there is no such file, or -1. */
int applicant_read(const struct store *store, struct applicant *applicant);
int applicant_write(const struct store *store, const struct applicant *applicant);
bool applicant_has_controller(const struct applicant *applicant);

#endif
