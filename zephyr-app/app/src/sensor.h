/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A sensor on plain sockets. Only its battery mode knows of HOPPER. */
#ifndef SENSOR_H
#define SENSOR_H

#include <zephyr/net/socket.h>

enum { COMMAND_PORT = 4000, READING_PORT = 4001, COMMAND_ETHERTYPE = 0x88b6, READING_SIZE = 48 };

/* Milliseconds between readings, or 0 for none. */
uint32_t sensor_interval(void);
/* Whether it syncs before each reading, as a device must whose policy says `sleeps`. */
bool sensor_on_battery(void);
/* Where readings go. */
void sensor_collector(struct sockaddr *address, uint16_t port);
/* Returns the length. */
size_t sensor_reading(char text[READING_SIZE], uint32_t number);

/*
 * Carries out the `len` bytes at `text`, which has room for a terminator and for a reading, and
 * puts the answer there. Returns its length.
 */
size_t sensor_command(char *text, size_t len);
void sensor_restore(void);

#endif
