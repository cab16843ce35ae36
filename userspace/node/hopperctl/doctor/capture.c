// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/failure.h"
#include "hopperctl/doctor/capture.h"

enum { STEP = 65536, PATIENCE_SECONDS = 10, NOT_FOUND = 127 };

static char *read_and_close(int file, size_t *len)
{
	char *bytes = NULL;
	size_t total = 0;
	ssize_t got = 0;

	do {
		total += got;
		bytes = grow(bytes, total + STEP, 1);
	} while ((got = read(file, bytes + total, STEP)) > 0);
	close(file);
	bytes[total] = 0;
	if (len)
		*len = total;
	if (!got)
		return bytes;
	free(bytes);
	return NULL;
}

char *capture_file(const char *path, size_t *len)
{
	int file = open(path, O_RDONLY | O_CLOEXEC);

	return file < 0 ? NULL : read_and_close(file, len);
}

static _Noreturn void become(const char *const *arguments, int output)
{
	char path[PATH_MAX];

	dup2(output, STDOUT_FILENO);
	dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	alarm(PATIENCE_SECONDS);
	execvp(arguments[0], (char *const *)arguments);
	/* After a plain `su`, root's PATH lacks it. */
	snprintf(path, sizeof(path), "/usr/sbin/%s", arguments[0]);
	execv(path, (char *const *)arguments);
	_exit(NOT_FOUND);
}

char *capture_output(const char *const *arguments, size_t *len)
{
	int ends[2], status = -1;
	char *bytes;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	child = fork();
	if (!child)
		become(arguments, ends[1]);
	close(ends[1]);
	bytes = read_and_close(ends[0], len);
	if (child > 0 && waitpid(child, &status, 0) == child && !status)
		return bytes;
	free(bytes);
	errno = WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND ? ENOENT : EIO;
	return NULL;
}
