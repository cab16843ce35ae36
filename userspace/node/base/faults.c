// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

#include "base/failure.h"
#include "base/faults.h"

void (*repair_listener)(u32 ifindex);

void fault_add(struct faults *faults, enum fault_kind kind, const char *fix, const char *format, ...)
{
	struct fault *fault;
	va_list arguments;

	faults->all = grow(faults->all, faults->count, sizeof(*fault));
	fault = &faults->all[faults->count++];
	fault->kind = kind;
	snprintf(fault->fix, sizeof(fault->fix), "%s", fix ?: "");
	va_start(arguments, format);
	vsnprintf(fault->text, sizeof(fault->text), format, arguments);
	va_end(arguments);
}

const struct fault *fault_gravest(const struct faults *faults)
{
	const struct fault *gravest = NULL;

	for (u32 i = 0; i < faults->count; i++)
		if (!gravest || faults->all[i].kind < gravest->kind)
			gravest = &faults->all[i];
	return gravest;
}

void repair_tell(u32 ifindex, const char *format, ...)
{
	char line[FAILURE_SIZE] = "repaired: ";
	size_t at = strlen(line);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + at, sizeof(line) - at, format, arguments);
	va_end(arguments);
	alarm_log(line);
	if (repair_listener)
		repair_listener(ifindex);
}

void alarm_log(const char *line)
{
	syslog(LOG_DAEMON | LOG_WARNING, "%s", line);
	/* The journal takes both, and would have it twice. */
	if (!getenv("JOURNAL_STREAM"))
		warnx("%s", line);
}
