// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>

#include "platform.h"
#include "base/json.h"

void json_string(const char *before, const char *text)
{
	printf("%s%s", before, text ? "\"" : "null");
	if (!text)
		return;
	for (; *text; text++)
		printf(*text == '"' || *text == '\\' || (u8)*text < ' ' ? "\\u%04x" : "%c", (u8)*text);
	putchar('"');
}
