/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tagging and checking the control flow's UDP datagrams. It uses no socket. */
#ifndef HOPPER_DATAGRAM_H
#define HOPPER_DATAGRAM_H

#include "bundle.h"
#include "tag.h"

enum { UDP_HEADER_LEN = 8, DATAGRAM_OVERHEAD = HOPPER_HEADER_LEN + HOPPER_MAX_TAG + UDP_HEADER_LEN };

enum { PACKED_EPOCH_SIZE = 4 + 2 * HOPPER_MAX_MACS * HOPPER_KEY_LEN };

struct control_epoch {
	struct hopper_flow flow; /* to the controller */
	struct hopper_params params;
	u8 id;
	struct hopper_keys up;
	struct hopper_keys down;
};

struct control_keys {
	struct hopper_controllers controllers;
	struct control_epoch epochs[HOPPER_LIVE_EPOCHS]; /* the one for sending first */
	u32 count;
};

/* What has come from the controller. */
struct reply {
	struct hopper_packet packet;
	u32 epoch; /* its place in struct control_keys */
	u8 *message;
	size_t len;
};

/* Takes the control epochs in which the bundle has a flow and the receiver keys for its replies. */
void control_keys_read(struct control_keys *keys, const struct hopper_bundle *bundle);
/* All of an epoch but its flow, as an invitation carries it. Returns the length, of up to PACKED_EPOCH_SIZE. */
size_t control_epoch_pack(const struct control_epoch *epoch, u8 *out);
/* Returns how many bytes it has read, or 0 if they are not valid. */
size_t control_epoch_unpack(struct control_epoch *epoch, const u8 *bytes, size_t len);
/* The flow of the answers to a request, or the other way round. */
struct hopper_flow control_flow_reverse(const struct hopper_flow *flow);
/* Writes all that follows the IP header, which is up to DATAGRAM_OVERHEAD more than `len`, and returns its length. */
size_t datagram_tag(const struct control_epoch *epoch, u16 instance, u64 sequence, const u8 *message, size_t len,
		    u8 *out);
/*
 * Checks a whole IP packet, with every MAC. The message points into it. With HOPPER_NO_KEY, what claims to be the
 * controller's reply to another address has a message too, which nothing has checked. Otherwise it is null.
 */
enum hopper_verdict datagram_untag(const struct control_keys *keys, u8 *ip, size_t len, struct reply *reply);

#endif
