/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the parts of the Zephyr side ask of each other. */
#ifndef HOPPER_MODULE_H
#define HOPPER_MODULE_H

#include <hopper/hopper.h>
#include <zephyr/kernel.h>
#include <zephyr/logging/log.h>
#include <zephyr/net/ethernet.h>

#include "net_names.h"
#include "node.h"

/* interface.c. A port that the board lacks is null. */
extern struct net_if *hopper_ports[HOPPER_PORTS];

/* filters.c */
void hopper_filters_install(void);
/*
 * Whether a frame of this EtherType may not pass an interface other than ours. It is then counted
 * under the verdict. May be called from an interrupt.
 */
bool hopper_filters_refuse(struct net_if *iface, u16 type, enum hopper_verdict verdict);

/* crypto_check.c. What has failed the test at the start is not used again. */
enum { HOPPER_FAULTY_AES = 1, HOPPER_FAULTY_SHA256 = 2, HOPPER_FAULTY_SHA512 = 4 };
extern u8 hopper_crypto_faults;

void hopper_crypto_check(void);
/* Null, or the first fault in words. */
const char *hopper_crypto_fault(void);

/* packets.c */
struct hopper_timing {
	u64 receiving;
	u64 sending;
};

/* In cycles, without the drivers'. */
extern struct hopper_timing hopper_timing;

void hopper_packets_start(void);
/* May be called from an interrupt. Takes a reference. */
void hopper_packets_queue(struct net_pkt *pkt);
/* Counts a frame that the thread never sees. May be called from an interrupt. */
void hopper_packets_count(enum hopper_verdict verdict);
void hopper_packets_send(struct net_pkt *pkt);
/* As hopper_between_packets(), but for a part of sending, so also between a datagram's fragments.
 */
void hopper_packets_ask(void (*function)(void *argument), void *argument);
void hopper_counts_read(struct hopper_counts *counts);

/* load.c. The mutex is held around the loader, and by whoever reads the bundle in force. */
extern struct k_mutex hopper_loading;

/* Brings the interface in line with the bundle in force. */
void hopper_adopt(void);
/* Takes the mutex, and frees hopper_incoming() for a file. */
void hopper_load_begin(void);
/* Adopts what is in force, and gives the mutex back. Returns the refusal. */
const char *hopper_load_end(const char *refusal);

/* addresses.c */
void hopper_addresses_set(struct hopper_records settings);

/* paste.c. As hopper_load(). */
struct shell;
const char *hopper_load_paste(const struct shell *sh, bool force);

/* follow.c. With the mutex held. */
struct hopper_following {
	u16 installation;
	bool enrolled;
	bool associated;
};

/* Lets go of the loader's incoming room, and begins again from the stored enrolment once the mutex
 * is free. */
void hopper_follow_interrupt(void);
struct hopper_following hopper_following(void);

#endif
