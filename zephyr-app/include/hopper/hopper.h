/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An application needs none of this: sockets work as they are. */
#ifndef HOPPER_HOPPER_H
#define HOPPER_HOPPER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct net_if;

/** @return The interface that holds the device's addresses. It is the default one. */
struct net_if *hopper_interface(void);

/**
 * Stores an enrolment or a bundle, and puts it in force. Needs 4 KB of stack.
 *
 * @param force Admits one for another node or domain, or an older one.
 * @return NULL, or why it was refused. The keys in force then stay.
 */
const char *hopper_load(const void *file, size_t len, bool force);

/**
 * Removes the keys and the enrolment, after which nothing passes. Needs 4 KB of stack.
 *
 * @return NULL, or why not.
 */
const char *hopper_forget(void);

/**
 * @param name "passed", "legacy", "sent", or the name of a drop, such as "bad_tag".
 * @return The packets counted under it since the start, or -EINVAL for an unknown name.
 */
int64_t hopper_count(const char *name);

#endif
