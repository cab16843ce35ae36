/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's MACsec devices, each with one peer. Functions set errno and say nothing. */
#ifndef HOPPER_MACSEC_H
#define HOPPER_MACSEC_H

#include "platform.h"

enum {
	MACSEC_ASSOCIATIONS = 4,
	MACSEC_OVERHEAD = 32, /* the security tag with its SCI, and the check value */
};

enum macsec_direction { MACSEC_SEND, MACSEC_RECEIVE };

struct macsec {
	u32 ifindex;
	u32 identifier; /* of the link. With the end it makes the SCIs */
	u8 end;
};

struct macsec_key {
	u8 sak[32];
	u8 salt[12];
	u8 name[16]; /* public */
};

/* Makes a device that is down and has no keys, and fills in its ifindex. */
int macsec_create(struct macsec *device, const char *name, u32 lower);
/* Replaces any key with that association number. Packet numbers start at 1, so no key may be installed twice. */
int macsec_install(const struct macsec *device, enum macsec_direction direction, u8 association,
		   const struct macsec_key *key);
void macsec_keep_only(const struct macsec *device, enum macsec_direction direction, u8 association);
/* The association number with which it sends, or -1. */
int macsec_sending(const struct macsec *device);
int macsec_send_with(const struct macsec *device, u8 association);

#endif
