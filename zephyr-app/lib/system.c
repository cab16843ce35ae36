/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The core's clock, chance and settings. */
#include <zephyr/random/random.h>
#include <zephyr/settings/settings.h>
#ifdef CONFIG_SETTINGS_NVS
#include <zephyr/drivers/flash.h>
#if __has_include(<zephyr/kvss/nvs.h>)
#include <zephyr/kvss/nvs.h>
#else
#include <zephyr/fs/nvs.h>
#endif
#endif

#include "module.h"

u64 hopper_uptime(void)
{
	return k_uptime_get();
}

void hopper_random(void *bytes, size_t len)
{
#ifdef CONFIG_CSPRNG_ENABLED
	/* A nonce that repeats would repeat a key. */
	while (sys_csrand_get(bytes, len)) {
		k_msleep(10);
	}
#else
	sys_rand_get(bytes, len);
#endif
}

size_t hopper_setting_read(const char *name, void *bytes, size_t room)
{
	ssize_t len = settings_subsys_init() ? 0 : settings_load_one(name, bytes, room);

	return MAX(len, 0);
}

size_t hopper_setting_room(void)
{
#ifdef CONFIG_SETTINGS_NVS
	/* NVS keeps four entries of its allocation table free in each sector. */
	enum { RESERVED_ENTRIES = 4, ENTRY_LEN = 8 };
	void *storage = NULL;

	if (!settings_subsys_init() && !settings_storage_get(&storage) && storage) {
		const struct nvs_fs *nvs = storage;
		size_t block = flash_get_write_block_size(nvs->flash_device);

		return nvs->sector_size - RESERVED_ENTRIES * ROUND_UP(ENTRY_LEN, block);
	}
#endif
	return 0;
}

bool hopper_setting_write(const char *name, const void *bytes, size_t len)
{
	return !settings_subsys_init() && !settings_save_one(name, len ? bytes : NULL, len);
}
