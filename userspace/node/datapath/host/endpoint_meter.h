/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The endpoint's counters of each flow's packets and bytes; see meter.h. */
#ifndef HOPPER_NODE_ENDPOINT_METER_H
#define HOPPER_NODE_ENDPOINT_METER_H

#include "meter.h"
#include "base/store.h"

/* For each load. Takes a new mark after a time without keys, or if packets were missed. */
int endpoint_meter_renew(bool had_keys);
/* Appends each struct hopper_counter. Leaves the mark 0 if the attached programs count nothing. */
int endpoint_meter_read(struct hopper_meter *meter, struct buffer *counters);

#endif
