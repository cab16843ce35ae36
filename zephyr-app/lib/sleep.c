/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopper_sync() and hopper_save(), and the rest in between of a device whose bundle lets it sleep.
 */
#include <zephyr/shell/shell.h>

#include "module.h"
#include "sleep.h"
#include "windows.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

/* In milliseconds. */
enum {
	/* Of a sync that the application did not ask for. */
	OWN_PATIENCE = 15000,
	FIRST_RETRY = 30000,
	/* For what the controller has sent at the last moment. */
	LINGER = 1000,
};

static struct {
	u32 callers; /* who wait in hopper_sync() */
	u32 round;
	int result; /* of the last round */
	u16 awake_seconds; /* the most that a caller wants */
	bool is_news;
} asked;

static K_CONDVAR_DEFINE(answered);
static u64 seeks_until, awake_until, next_sync, retry;
static bool seeks, slept;
static const char *refusal;

static void answer(int result)
{
	asked.result = result;
	asked.round++;
	asked.callers = asked.awake_seconds = 0;
	k_condvar_broadcast(&answered);
}

int hopper_sync(uint16_t awake_seconds, k_timeout_t timeout)
{
	k_timepoint_t end = sys_timepoint_calc(timeout);
	u32 round;
	int result;

	k_mutex_lock(&hopper_loading, K_FOREVER);
	round = asked.round;
	asked.awake_seconds = MAX(asked.callers++ ? asked.awake_seconds : 0, awake_seconds);
	asked.is_news = true;
	hopper_follow_nudge();
	while (round == asked.round && !sys_timepoint_expired(end)) {
		k_condvar_wait(&answered, &hopper_loading, sys_timepoint_timeout(end));
	}
	if (round == asked.round) {
		asked.callers--;
		result = refusal ? -EBADMSG : -ETIMEDOUT;
	} else {
		result = asked.result;
	}
	k_mutex_unlock(&hopper_loading);
	return result;
}

static void save_windows(void *stored)
{
	*(bool *)stored = hopper_store_windows(true);
}

int hopper_save(void)
{
	bool stored;

	hopper_between_packets(save_windows, &stored);
	return stored ? 0 : -EIO;
}

void hopper_sleep_fail(int error)
{
	if (asked.callers) {
		answer(error);
	}
}

void hopper_sleep_reset(void)
{
	seeks = slept = false;
	awake_until = retry = 0;
	asked.is_news = asked.callers;
}

void hopper_sleep_report(struct hopper_waking *waking)
{
	u64 now = hopper_uptime();
	u32 left = awake_until > now ? DIV_ROUND_UP((u32)(awake_until - now), MSEC_PER_SEC) : 0;

	waking->asks = seeks;
	waking->sleeps = hopper_sleep_seconds(&hopper_node.keyring);
	waking->awake_seconds = MAX(left, asked.callers ? asked.awake_seconds : 0);
}

/* From 3/4 to 7/8 of it, so that devices drift apart and there is time to try again. */
static u64 most_of(u64 sleeps)
{
	u8 chance;

	hopper_random(&chance, sizeof(chance));
	return sleeps / 4 * 3 + sleeps / 8 * chance / 256;
}

static void end_search(bool is_current, u64 sleeps, u64 now)
{
	seeks = false;
	seeks_until = 0;
	if (is_current) {
		awake_until = MAX(awake_until,
				  now + MSEC_PER_SEC * (asked.callers ? asked.awake_seconds : 0));
		next_sync = now + most_of(sleeps);
		retry = 0;
		answer(0);
	} else if (now >= next_sync) {
		retry = MIN(retry ? 2 * retry : FIRST_RETRY, sleeps / 8);
		next_sync = now + retry;
	}
}

u64 hopper_sleep_turn(struct hopper_client *client, u64 now)
{
	u64 sleeps = (u64)MSEC_PER_SEC * hopper_sleep_seconds(&hopper_node.keyring);

	if (sleeps && !slept) {
		next_sync = now;
	}
	slept = sleeps;
	if (sleeps && now >= next_sync && !seeks) {
		seeks_until = now + OWN_PATIENCE;
		asked.is_news = true;
	}
	if (asked.is_news || (client->rests && !sleeps)) {
		asked.is_news = false;
		seeks = true;
		hopper_client_wake(client, now);
	}
	refusal = client->refusal;
	if (seeks && (client->is_current || (!asked.callers && now >= seeks_until))) {
		end_search(client->is_current, sleeps, now);
	}
	if (seeks || !sleeps) {
		return ~0ull;
	}
	if (now < awake_until + LINGER) {
		return MIN(awake_until + LINGER, next_sync);
	}
	hopper_client_rest(client);
	return next_sync;
}

#ifdef CONFIG_HOPPER_SHELL
static int sync_command(const struct shell *sh, size_t argc, char **argv)
{
	int error = 0;
	unsigned long seconds = argc > 1 ? shell_strtoul(argv[1], 10, &error) : 0;

	if (error || seconds > UINT16_MAX) {
		shell_error(sh, "\"%s\" is no number of seconds up to %u", argv[1], UINT16_MAX);
		return -EINVAL;
	}
	error = hopper_sync(seconds, K_MSEC(OWN_PATIENCE));
	if (error) {
		shell_error(sh, "not current: %s",
			    error == -ENOENT  ? "the device is not enrolled" :
			    error == -EBADMSG ? "the device refuses its bundle" :
						"the controller does not confirm it");
	} else {
		shell_print(sh, "current");
	}
	return error;
}

SHELL_SUBCMD_ADD((hopper), sync, NULL, "Fetch the latest keys, and stay awake [SECONDS]",
		 sync_command, 1, 1);
#endif
