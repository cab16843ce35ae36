/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A maker's certificate, as bytes: only the controller reads what is in one. */
#ifndef HOPPER_CERTIFICATE_H
#define HOPPER_CERTIFICATE_H

#include "joining/applicant.h"

/* A file in DER, or in PEM with any number of certificates. Nothing else in it is taken. */
int certificate_read(struct applicant *applicant, const char *path);
/* Has the program openssl sign for the applicant's key pair. `key` is whatever that takes: a file, or a token's URI. */
int certificate_sign(struct applicant *applicant, const char *key);

#endif
