// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/failure.h"

static char cause[FAILURE_SIZE];
static bool is_muted;

void failure_tell(int error, const char *format, ...)
{
	char text[FAILURE_SIZE];
	va_list arguments;
	size_t len;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	len = strlen(text);
	if (error)
		snprintf(text + len, sizeof(text) - len, ": %s", strerror(error));
	if (!is_muted)
		warnx("%s", text);
	if (!cause[0])
		strcpy(cause, text);
}

void failure_forget(void)
{
	cause[0] = 0;
}

const char *failure_cause(void)
{
	return cause;
}

void failure_mute(bool muted)
{
	is_muted = muted;
}

void *grow(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count + 1, size);
	if (!array)
		err(EXIT_FAILURE, "cannot allocate memory");
	return array;
}
