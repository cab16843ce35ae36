/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the core needs from the system below it. It knows nothing else of Zephyr. */
#ifndef HOPPER_BOARD_H
#define HOPPER_BOARD_H

#include "channel/channel.h"
#include "protocol.h"

enum { HOPPER_PORTS = HOPPER_HAS(FORWARDER) ? 2 : 1 };

/* CBC with a zero IV over `len` bytes, a multiple of 16. `out` gets the last block, and may be
 * `key`. */
bool hopper_board_aes_cbc(const u8 *key, const u8 *bytes, size_t len, u8 *out);
bool hopper_board_sha256(const u8 *bytes, size_t len, u8 *digest);

/* In milliseconds. */
u64 hopper_uptime(void);

/* The bytes are the core's again when these return. */
bool hopper_transmit(u32 port, const u8 *frame, size_t len);
/* Hands the device's own stack a frame that came from no port. */
void hopper_loop_back(const u8 *frame, size_t len);

/* Hands over a frame of joining that may be for this device, from the byte after its EtherType. */
void hopper_join_arrives(u32 port, const u8 *sender, const u8 *frame, size_t len);

/* Returns the stored length, which may be more than `room`, or 0. */
size_t hopper_setting_read(const char *name, void *bytes, size_t room);
/* The longest setting that can be written, or 0 if that is not known. */
size_t hopper_setting_room(void);
/* Whole or not at all, even in a power cut. A length of 0 removes it. */
bool hopper_setting_write(const char *name, const void *bytes, size_t len);

/* Calls the function between two packets, on the thread that handles them, and waits for it. */
void hopper_between_packets(void (*function)(void *argument), void *argument);

#endif
