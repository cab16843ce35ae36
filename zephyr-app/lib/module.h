/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the parts of the Zephyr side ask of each other. */
#ifndef HOPPER_MODULE_H
#define HOPPER_MODULE_H

#include <hopper/hopper.h>
#include <zephyr/kernel.h>
#include <zephyr/logging/log.h>
#include <zephyr/net/ethernet.h>

#include "node.h"

/* interface.c. A port that the board lacks is null. */
extern struct net_if *hopper_ports[HOPPER_PORTS];

/* filters.c */
void hopper_filters_install(void);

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
void hopper_packets_send(struct net_pkt *pkt);
void hopper_counts_read(struct hopper_counts *counts);

/* load.c. The mutex is held around the loader, and by whoever reads the bundle in force. */
extern struct k_mutex hopper_loading;

/* Brings the interface in line with the bundle in force. */
void hopper_adopt(void);

/* addresses.c */
void hopper_addresses_set(struct hopper_records settings);

/* paste.c. Returns null, or what is wrong. */
struct shell;
const char *hopper_read_paste(const struct shell *sh, u8 *file, size_t room, size_t *len);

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
