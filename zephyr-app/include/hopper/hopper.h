/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An application needs none of this: sockets work as they are. */
#ifndef HOPPER_HOPPER_H
#define HOPPER_HOPPER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <zephyr/kernel.h>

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
 * Removes the keys and the enrolment, after which nothing passes until the device is enrolled or
 * has joined again. Needs 4 KB of stack.
 *
 * @return NULL, or why not.
 */
const char *hopper_forget(void);

/**
 * @param name "passed", "legacy", "sent", or the name of a drop, such as "bad_tag".
 * @return The packets counted under it since the start, or -EINVAL for an unknown name.
 */
int64_t hopper_count(const char *name);

/**
 * Reaches the controller, and returns when the device has its latest keys. A device whose policy
 * says `sleeps` calls this before it sends. Needs CONFIG_HOPPER_FOLLOW. While a file is being
 * pasted into the shell, it returns only once that has ended, whatever the timeout.
 *
 * @param awake_seconds For how long afterwards a sleeper follows rekeys, and so loses no packet.
 * @retval 0 The device is current.
 * @retval -ETIMEDOUT The controller has not said so in time. The keys in force stay.
 * @retval -EBADMSG The same, because the device refuses its bundle. The log says why.
 * @retval -ENOENT The device is not enrolled, and is not trying to join.
 */
int hopper_sync(uint16_t awake_seconds, k_timeout_t timeout);

/**
 * Stores the replay windows that the flash budget has held back. A device whose policy says
 * `sleeps` calls this before it turns its power off. Needs CONFIG_HOPPER_FOLLOW.
 *
 * @return 0, or -EIO if the settings cannot store them.
 */
int hopper_save(void);

/* The rest needs CONFIG_HOPPER_JOIN. With CONFIG_HOPPER_CONTROLLER_KEY, a device joins by itself.
 */

#define HOPPER_FINGERPRINT_TEXT_SIZE 33

/**
 * Writes what the policy's `joining` calls the device's key. Needs 4 KB of stack.
 *
 * @param new_key Replaces the key pair first, as a device must that was revoked.
 * @return NULL, or why not.
 */
const char *hopper_fingerprint(char text[HOPPER_FINGERPRINT_TEXT_SIZE], bool new_key);

/**
 * Has a device that lacks a working enrolment try to join now. It does not wait, while
 * hopper_sync() does. Needs 4 KB of stack.
 *
 * @param controller_key The 64 digits to store in place of CONFIG_HOPPER_CONTROLLER_KEY, or NULL.
 * @return NULL, or why it was refused.
 */
const char *hopper_join(const char *controller_key);

/**
 * Has the device show a maker's certificate when it joins. Call it at each start.
 *
 * @param key The PSA identifier of the certificate's key, which may sign by ECDSA with SHA-256.
 * @param certificates In DER: the device's, and then any intermediate ones. They are not copied.
 * @return NULL, or why they were refused.
 */
const char *hopper_use_certificate(uint32_t key, const void *certificates, size_t len);

#endif
