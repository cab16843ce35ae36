/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads base64 from the terminal, past the shell, which would echo keys and keep them in its
 * history. */
#include <zephyr/shell/shell.h>
#include <zephyr/sys/base64.h>

#include "loader.h"
#include "module.h"

enum { CONTROL_C = 3 };
/* In milliseconds. The controller is not followed from the first character on, hence the second. */
enum { PATIENCE = 5 * 60 * 1000, PATIENCE_WITHIN = 30 * 1000 };

/* Silence cancels, too. */
static u8 next_character(const struct shell *sh, u32 patience)
{
	size_t count = 0;
	u8 character;

	for (u64 end = hopper_uptime() + patience; hopper_uptime() < end; k_msleep(2)) {
		sh->iface->api->read(sh->iface, &character, 1, &count);
		if (count) {
			return character;
		}
	}
	return CONTROL_C;
}

/* It reads to the end in any case, so that no line of keys reaches the shell. */
static const char *read_file(const struct shell *sh, u8 first, u8 *file, size_t *len)
{
	static const char damaged[] = "it is not base64, or a part is missing";
	u8 last = 0, group[4], bytes[3];
	size_t seen = 0, in_line = 0, decoded;
	const char *error = NULL;

	*len = 0;
	for (u8 character = first;;
	     last = character, character = next_character(sh, PATIENCE_WITHIN)) {
		if (character == CONTROL_C) {
			return "cancelled";
		}
		if (character == '\r' || (character == '\n' && last != '\r')) {
			if (!in_line) {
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
		} else if (decoded > HOPPER_BUNDLE_ROOM - *len) {
			error = "it needs more than CONFIG_HOPPER_BUNDLE_ROOM";
		} else {
			memcpy(file + *len, bytes, decoded);
			*len += decoded;
		}
	}
}

/* Straight into the loader's room, which saves the RAM for a third bundle. */
const char *hopper_load_paste(const struct shell *sh, bool force)
{
	const char *refusal;
	size_t len;
	u8 first;

	do {
		first = next_character(sh, PATIENCE);
	} while (first <= ' ' && first != CONTROL_C);
	if (first == CONTROL_C) {
		return "cancelled";
	}
	hopper_load_begin();
	refusal = read_file(sh, first, hopper_incoming(), &len);
	if (refusal) {
		hopper_wipe(hopper_incoming(), HOPPER_BUNDLE_ROOM);
	}
	return hopper_load_end(refusal ?: hopper_loader_take_file(len, force));
}
