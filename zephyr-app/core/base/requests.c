/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "requests.h"
#include "board.h"

struct request {
	struct hopper_reply_key key;
	u64 ends; /* in milliseconds */
};

static struct request requests[CONFIG_HOPPER_REQUESTS];

/* The lowest gives way first: a free place, then the same protocol, so that UDP cannot end an idle
 * connection. */
static u64 claim(const struct request *request, u8 protocol, u64 now)
{
	if (request->ends <= now) {
		return 0;
	}
	return request->ends | (u64)(request->key.protocol != protocol) << 63;
}

void hopper_note_request(const struct hopper_packet *sent,
			 const struct hopper_broadcasts *broadcasts)
{
	struct request *chosen = requests;
	struct hopper_reply_key key;
	u64 now = hopper_uptime();

	hopper_key_of_request(&key, sent, broadcasts);
	for (struct request *one = requests; one < requests + CONFIG_HOPPER_REQUESTS; one++) {
		if (!memcmp(&one->key, &key, sizeof(key))) {
			chosen = one;
			break;
		}
		if (claim(one, key.protocol, now) < claim(chosen, key.protocol, now)) {
			chosen = one;
		}
	}
	chosen->key = key;
	chosen->ends = now + 1 + 1000 * hopper_reply_seconds(key.protocol);
}

static bool is_noted(const struct hopper_reply_key *key)
{
	for (const struct request *one = requests; one < requests + CONFIG_HOPPER_REQUESTS; one++) {
		if (one->key.local_port == key->local_port && one->key.family == key->family &&
		    one->key.protocol == key->protocol &&
		    (key->remote_port == HOPPER_ANY_REMOTE_PORT ||
		     one->key.remote_port == key->remote_port) &&
		    !memcmp(one->key.local, key->local, 16) &&
		    !memcmp(one->key.remote, key->remote, 16) && one->ends > hopper_uptime()) {
			return true;
		}
	}
	return false;
}

bool hopper_was_requested(const struct hopper_packet *reply)
{
	struct hopper_reply_key key;

	hopper_key_of_reply(&key, reply);
	if (is_noted(&key)) {
		return true;
	}
	hopper_from_anyone(&key);
	return is_noted(&key);
}
