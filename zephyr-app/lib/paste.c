/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads base64 from the terminal, past the shell, which would echo keys and keep them in its
 * history. */
#include <zephyr/shell/shell.h>
#include <zephyr/sys/base64.h>

#include "module.h"

enum { CONTROL_C = 3, PATIENCE = 5 * 60 * 1000 };

/* Silence cancels, too. */
static u8 next_character(const struct shell *sh)
{
	size_t count = 0;
	u8 character;

	for (u64 end = hopper_uptime() + PATIENCE; hopper_uptime() < end; k_msleep(2)) {
		sh->iface->api->read(sh->iface, &character, 1, &count);
		if (count) {
			return character;
		}
	}
	return CONTROL_C;
}

/* It reads to the end in any case, so that no line of keys reaches the shell. */
const char *hopper_read_paste(const struct shell *sh, u8 *file, size_t room, size_t *len)
{
	static const char damaged[] = "it is not base64, or a part is missing";
	u8 character = 0, last, group[4], bytes[3];
	size_t seen = 0, in_line = 0, decoded;
	const char *error = NULL;

	*len = 0;
	for (;;) {
		last = character;
		character = next_character(sh);
		if (character == CONTROL_C) {
			return "cancelled";
		}
		if (character == '\r' || (character == '\n' && last != '\r')) {
			if (seen && !in_line) {
				return error ?: seen % sizeof(group) ? damaged : NULL;
			}
			in_line = 0;
		}
		if (character <= ' ') {
			continue;
		}
		in_line++;
		group[seen++ % sizeof(group)] = character;
		if (error || seen % sizeof(group)) {
			continue;
		}
		if (base64_decode(bytes, sizeof(bytes), &decoded, group, sizeof(group))) {
			error = damaged;
		} else if (decoded > room - *len) {
			error = "it needs more than CONFIG_HOPPER_BUNDLE_ROOM";
		} else {
			memcpy(file + *len, bytes, decoded);
			*len += decoded;
		}
	}
}
