/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Verdicts and flows in an operator's words. */
#ifndef HOPPER_REASONS_H
#define HOPPER_REASONS_H

#include "protocol.h"

extern const char *const verdict_names[HOPPER_VERDICT_COUNT];
/* For each reason to drop. */
extern const char *const usual_causes[HOPPER_VERDICT_COUNT];

/* As a policy has it, such as tcp/502. The text lasts until the next call. */
const char *service_text(const struct hopper_flow *flow);
/* For a drop of packets without a tag, the legacy rule that is meant for them. Otherwise null. */
const char *legacy_text(const struct hopper_flow *flow, u32 reason);
/* Both, such as icmp/3 (icmp-errors). The text lasts until the next call. */
const char *traffic_text(const struct hopper_flow *flow, u32 reason);

#endif
