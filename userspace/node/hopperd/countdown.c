// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>

#include "base/domain_time.h"
#include "datapath/expiry.h"
#include "hopperd/daemon.h"

/* In milliseconds. A power cut loses the time since the last save. */
enum { SAVE_INTERVAL = 60000, RETRY_INTERVAL = 5000, TOLERANCE = 1000 };

static bool has_expiries(const struct daemon *daemon)
{
	struct hopper_records settings = daemon_settings(daemon);

	return hopper_records_next(&settings, HOPPER_RECORD_EXPIRY);
}

/* A bundle that could not be stored is still in the file that it came from. */
static bool load_again(struct daemon *daemon)
{
	struct held held;

	if (loader_restore(daemon->state, &held) &&
	    (!daemon->bundle_path || loader_load(daemon->state, daemon->bundle_path, LOAD_UNATTENDED, &held) < 0))
		return false;
	daemon_adopt(daemon, &held);
	return true;
}

/* A new bundle counts as one in which nothing has ended, which costs one more load at most. */
static void carry_out(struct daemon *daemon, u64 now)
{
	struct countdown *countdown = &daemon->countdown;
	u32 due = expiry_count(daemon_settings(daemon), now);

	if (countdown->checksum != daemon->checksum)
		*countdown = (struct countdown){ .checksum = daemon->checksum, .next_save = countdown->next_save };
	if (due == countdown->ended || boot_time() < countdown->next_try)
		return;
	if (!load_again(daemon)) {
		countdown->next_try = boot_time() + RETRY_INTERVAL;
		return;
	}
	warnx("%s", due > countdown->ended ? "ended the flows that have expired" :
					     "the controller's clock has gone back, so flows that had expired go on");
	countdown->ended = due;
}

void countdown_tick(struct daemon *daemon)
{
	struct domain_time time;
	struct store store;

	if (!has_expiries(daemon))
		return;
	store_open(&store, daemon->state);
	time = domain_time_read(&store, &daemon->summary);
	/* Somebody has removed the file, so the count starts again from the bundle. */
	if (!time.now && boot_time() >= daemon->countdown.next_try) {
		store_close(&store);
		daemon->countdown.next_try = boot_time() + RETRY_INTERVAL;
		load_again(daemon);
		return;
	}
	if (time.now && boot_time() >= daemon->countdown.next_save) {
		daemon->countdown.next_save = boot_time() + SAVE_INTERVAL;
		domain_time_write(&store, &daemon->summary, &time);
	}
	store_close(&store);
	carry_out(daemon, time.now);
}

void countdown_set(struct daemon *daemon, u64 now)
{
	struct domain_time time;
	struct store store;

	if (!has_expiries(daemon))
		return;
	/* What was ended by the old count must be known, if it is to be brought back. */
	countdown_tick(daemon);
	store_open(&store, daemon->state);
	time = domain_time_read(&store, &daemon->summary);
	if (llabs((long long)(time.now - now)) > TOLERANCE) {
		time.now = now;
		domain_time_write(&store, &daemon->summary, &time);
	}
	store_close(&store);
	carry_out(daemon, time.now);
}
