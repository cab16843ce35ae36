/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How the two ends of a site link agree on fresh MACsec keys. docs/links.md has the frame and the reasons. */
#ifndef HOPPER_AGREEMENT_H
#define HOPPER_AGREEMENT_H

#include "bundle.h"
#include "links/macsec.h"

enum { AGREEMENT_NONCE_LEN = 16, AGREEMENT_NAME_LEN = 8, AGREEMENT_MAC_LEN = 32 };

/* Base keys are those of the control epochs, or of the data epochs in a bundle that has no others. */
enum key_kind { KEY_BASE, KEY_DATA, KEY_KINDS };

struct link_key {
	u8 bytes[HOPPER_LINK_KEY_LEN];
	u8 name[AGREEMENT_NAME_LEN];
	u32 epoch; /* 0 for no key */
	bool sends;
};

enum offer_state { OFFER_NONE, OFFER_MADE, OFFER_IN_USE };

struct offer {
	u8 nonce[AGREEMENT_NONCE_LEN];
	u8 challenge[AGREEMENT_NONCE_LEN];
	u8 keys[KEY_KINDS][AGREEMENT_NAME_LEN];
	u8 association;
};

struct key_frame {
	u8 version;
	u8 end;
	u8 identifier[4];
	u8 keys[KEY_KINDS][HOPPER_LIVE_EPOCHS][AGREEMENT_NAME_LEN];
	u8 challenge[AGREEMENT_NONCE_LEN];
	u8 installed[AGREEMENT_NONCE_LEN];
	u8 offer_state;
	struct offer offer;
	u8 mac[AGREEMENT_MAC_LEN];
};

struct agreement {
	const char *name;
	struct macsec device;
	struct link_key keys[KEY_KINDS][HOPPER_LIVE_EPOCHS];
	struct key_frame ours, theirs; /* the last that was heard, which may be a replay */
	u8 receiving; /* the association number of the offer that we installed last */
	u64 tidy_at[2]; /* for each direction, when its other associations go; 0 for not yet */
	u64 heard_at, next_send;
	int error; /* of the kernel's last answer to a key */
};

void agreement_take_keys(struct agreement *agreement, const struct hopper_bundle *bundle, u32 identifier);
/* Forgets all but the link keys. Whatever keys the device has stay in use until they are replaced. */
void agreement_start(struct agreement *agreement, const char *name, const struct macsec *device, u64 now);
void agreement_receive(struct agreement *agreement, const struct key_frame *frame, u64 now);
/* Does what is due. Returns how many frames to send now. */
u32 agreement_tick(struct agreement *agreement, u64 now, struct key_frame frames[HOPPER_LIVE_EPOCHS]);
/* Each end sends with a key that the other has installed. */
bool agreement_is_settled(const struct agreement *agreement);

#endif
