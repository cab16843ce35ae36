/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The core's clock, chance and settings. */
#include <zephyr/random/random.h>
#include <zephyr/settings/settings.h>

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
	BUILD_ASSERT(IS_ENABLED(CONFIG_TEST_RANDOM_GENERATOR),
		     "HOPPER needs CONFIG_ENTROPY_GENERATOR");
	sys_rand_get(bytes, len);
#endif
}

size_t hopper_setting_read(const char *name, void *bytes, size_t room)
{
	ssize_t len = settings_subsys_init() ? 0 : settings_load_one(name, bytes, room);

	return MAX(len, 0);
}

bool hopper_setting_write(const char *name, const void *bytes, size_t len)
{
	return !settings_subsys_init() && !settings_save_one(name, len ? bytes : NULL, len);
}
