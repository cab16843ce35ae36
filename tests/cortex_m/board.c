// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* zephyr-app/core/base/board.h, by asking the test. */
#include "base/board.h"
#include "harness.h"

static u32 answer(void *bytes, size_t room)
{
	struct message message = await();

	take(&message, bytes, room);
	return message.argument;
}

bool hopper_board_aes_cbc(const u8 *key, const u8 *bytes, size_t len, u8 *out)
{
	tell(AES_CBC, 0, key, HOPPER_KEY_LEN, bytes, len);
	return answer(out, HOPPER_KEY_LEN);
}

bool hopper_board_sha256(const u8 *bytes, size_t len, u8 *digest)
{
	tell(SHA256, 0, bytes, len, NULL, 0);
	return answer(digest, HOPPER_DIGEST_LEN);
}

void hopper_random(void *bytes, size_t len)
{
	tell(RANDOM, len, NULL, 0, NULL, 0);
	answer(bytes, len);
}

bool hopper_transmit(u32 port, const u8 *frame, size_t len)
{
	tell(TRANSMIT, port, frame, len, NULL, 0);
	return true;
}

void hopper_loop_back(const u8 *frame, size_t len)
{
	tell(LOOP_BACK, 0, frame, len, NULL, 0);
}

void hopper_join_arrives(u32 port, const u8 *sender, const u8 *frame, size_t len)
{
	tell(JOIN_ARRIVES, port, sender, 6, frame, len);
}

size_t hopper_setting_read(const char *name, void *bytes, size_t room)
{
	tell(READ_SETTING, 0, name, strlen(name), NULL, 0);
	return answer(bytes, room);
}

bool hopper_setting_write(const char *name, const void *bytes, size_t len)
{
	tell(WRITE_SETTING, strlen(name), name, strlen(name), bytes, len);
	return answer(NULL, 0);
}

void hopper_between_packets(void (*function)(void *argument), void *argument)
{
	function(argument);
}
