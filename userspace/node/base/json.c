// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "platform.h"
#include "base/failure.h"
#include "base/json.h"

/* jansson refuses what is not UTF-8, as an interface's name may be. So each byte travels as one Latin-1 character. */
json_t *json_text(const char *text)
{
	char wide[text ? 2 * strlen(text) + 1 : 1], *end = wide;

	for (const u8 *byte = (const u8 *)text; byte && *byte; byte++) {
		if (*byte >= 0x80)
			*end++ = 0xc0 | *byte >> 6;
		*end++ = *byte >= 0x80 ? *byte & 0xbf : *byte;
	}
	return text ? json_stringn(wide, end - wide) : json_null();
}

void json_print(json_t *value)
{
	char *text = json_dumps(value, 0);
	bool quoted = false, escaped = false;

	if (!text)
		errx(EXIT_FAILURE, "cannot write JSON");
	for (char *at = text; *at;) {
		u8 byte = *at++;

		quoted ^= byte == '"' && !escaped;
		escaped = byte == '\\' && !escaped;
		if (byte == '-' && !quoted)
			printf("%llu", -strtoull(at, &at, 10));
		else
			putchar(byte < 0x80 ? byte : byte << 6 | (*at++ & 0x3f));
	}
	putchar('\n');
	free(text);
	json_decref(value);
}
