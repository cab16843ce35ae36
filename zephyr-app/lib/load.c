/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where keys come from, other than the controller: the settings, a flashed file, and hopper_load().
 */
#include <zephyr/storage/flash_map.h>

#include "channel/enrolment.h"
#include "loader.h"
#include "module.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

K_MUTEX_DEFINE(hopper_loading);

void hopper_adopt(void)
{
	net_if_set_mtu(hopper_interface(), hopper_plain_mtu());
	if (IS_ENABLED(CONFIG_HOPPER_ADDRESSES)) {
		hopper_addresses_set(hopper_node.keyring.settings);
	}
}

void hopper_load_begin(void)
{
	k_mutex_lock(&hopper_loading, K_FOREVER);
	if (IS_ENABLED(CONFIG_HOPPER_FOLLOW)) {
		hopper_follow_interrupt();
	}
}

const char *hopper_load_end(const char *refusal)
{
	hopper_adopt();
	k_mutex_unlock(&hopper_loading);
	return refusal;
}

const char *hopper_load(const void *file, size_t len, bool force)
{
	hopper_load_begin();
	memcpy(hopper_incoming(), file, MIN(len, HOPPER_BUNDLE_ROOM));
	return hopper_load_end(hopper_loader_take_file(len, force));
}

const char *hopper_forget(void)
{
	hopper_load_begin();
	return hopper_load_end(hopper_loader_forget());
}

#if FIXED_PARTITION_EXISTS(hopper_partition)
/* The file is erased once it is in the settings, since its key would open recorded control traffic.
 */
static void take_flashed_file(void)
{
	const struct flash_area *area;
	const char *refusal;
	size_t len;

	if (flash_area_open(FIXED_PARTITION_ID(hopper_partition), &area) ||
	    flash_area_read(area, 0, hopper_incoming(), MIN(area->fa_size, HOPPER_BUNDLE_ROOM))) {
		LOG_ERR("cannot read hopper_partition");
		return;
	}
	len = hopper_file_len(hopper_incoming());
	refusal = len ? hopper_loader_take_file(len, false) : NULL;
	if (refusal) {
		LOG_ERR("the flashed file is refused: %s", refusal);
	} else if (len && flash_area_flatten(area, 0, area->fa_size)) {
		LOG_WRN("cannot erase the flashed file");
	}
}
#else
static void take_flashed_file(void)
{
}
#endif

static void load_at_start(void *unused)
{
	const char *refusal;

	if (IS_ENABLED(CONFIG_HOPPER_CRYPTO_CHECK)) {
		hopper_crypto_check();
	}
	refusal = hopper_loader_restore();
	if (refusal) {
		LOG_ERR("the stored bundle is refused: %s", refusal);
	}
	take_flashed_file();
	if (!IS_ENABLED(CONFIG_HOPPER_ENTROPY)) {
		LOG_WRN("no entropy: nonces can repeat, so this image is for tests only");
	}
	if (!hopper_node.keyring.mtu) {
		LOG_WRN("no keys: nothing passes until this device is enrolled");
	}
}

/* On the packet thread, for the sake of its stack. */
static int start(void)
{
	hopper_load_begin();
	hopper_between_packets(load_at_start, NULL);
	hopper_load_end(NULL);
	return 0;
}

SYS_INIT(start, APPLICATION, 0);
