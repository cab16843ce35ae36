/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The IP protocol number and the EtherType of tagged packets. The defaults are for experiments, so both are options. */
#ifndef HOPPER_NUMBERS_H
#define HOPPER_NUMBERS_H

#include "platform.h"

enum { HOPPER_IP_PROTOCOL = CONFIG_HOPPER_IP_PROTOCOL, HOPPER_ETHERTYPE = CONFIG_HOPPER_ETHERTYPE };

#define HOPPER_HAS_DEFAULT_NUMBERS (HOPPER_IP_PROTOCOL == 253 && HOPPER_ETHERTYPE == 0x88b5)

#define HOPPER_IP_PROTOCOL_TEXT HOPPER_EXPANDED(CONFIG_HOPPER_IP_PROTOCOL)
#define HOPPER_ETHERTYPE_TEXT HOPPER_EXPANDED(CONFIG_HOPPER_ETHERTYPE)

/*
 * Not ranges in Kconfig, which would put the default in the place of a wrong value, and build. The lower protocol
 * numbers are assigned, and no socket receives 255.
 */
_Static_assert(HOPPER_IP_PROTOCOL >= 148 && HOPPER_IP_PROTOCOL <= 254, "HOPPER_IP_PROTOCOL must be from 148 to 254");
_Static_assert(HOPPER_ETHERTYPE >= 0x0600 && HOPPER_ETHERTYPE <= 0xfffe,
	       "HOPPER_ETHERTYPE must be from 0x0600 to 0xfffe");

#define HOPPER_TAKEN(type, name) _Static_assert(HOPPER_ETHERTYPE != type, "HOPPER_ETHERTYPE must not be that of " name)
HOPPER_TAKEN(0x0800, "IPv4");
HOPPER_TAKEN(0x0806, "ARP");
HOPPER_TAKEN(0x86dd, "IPv6");
HOPPER_TAKEN(0x8100, "VLAN tags");
HOPPER_TAKEN(0x88a8, "VLAN tags");
HOPPER_TAKEN(0x9100, "VLAN tags");
HOPPER_TAKEN(0x8808, "pause frames");
HOPPER_TAKEN(0x8809, "LACP");
HOPPER_TAKEN(0x88cc, "LLDP");
HOPPER_TAKEN(0x88f7, "PTP");
HOPPER_TAKEN(0x88e5, "MACsec");
HOPPER_TAKEN(0x88b6, "the key frames of site links");
HOPPER_TAKEN(0x88b8, "GOOSE");
HOPPER_TAKEN(0x88ba, "sampled values");
HOPPER_TAKEN(0x8892, "PROFINET");
HOPPER_TAKEN(0x88a4, "EtherCAT");
#undef HOPPER_TAKEN

#endif
