/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_METRICS_H
#define HOPPER_METRICS_H

#include <stdio.h>

/* Writes a struct daemon in Prometheus's text format. It asks the kernel nothing, so a scrape costs little. */
void metrics_write(FILE *page, const void *daemon);

#endif
