// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Preloaded into a loader, so that a host's numbers begin just where its stored lease says. */
#include <string.h>
#include <sys/random.h>

ssize_t getrandom(void *bytes, size_t len, unsigned int flags __attribute__((unused)))
{
	memset(bytes, 0, len);
	return len;
}
