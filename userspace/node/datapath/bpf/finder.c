// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <bpf/bpf.h>
#include <linux/capability.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/failure.h"
#include "datapath/bpf/finder.h"
#include "datapath/bpf/objects.h"

#define PREFIX "hopper_"

/* An errno, or 0 and a descriptor. */
struct answer {
	int error;
	struct iovec part;
	char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
	struct msghdr message;
};

static int channel = -1;
static pid_t child;

static int open_directly(u32 id)
{
	int program = bpf_prog_get_fd_by_id(id);

	if (program < 0)
		return -1;
	if (!strncmp(objects_program_info(program).name, PREFIX, strlen(PREFIX)))
		return program;
	close(program);
	errno = ENOENT;
	return -1;
}

static struct msghdr *prepare(struct answer *answer)
{
	*answer = (struct answer){ .part = { &answer->error, sizeof(answer->error) } };
	answer->message = (struct msghdr){ .msg_iov = &answer->part,
					   .msg_iovlen = 1,
					   .msg_control = answer->control,
					   .msg_controllen = sizeof(answer->control) };
	return &answer->message;
}

static void answer_with(int socket, int program)
{
	struct answer answer;
	struct msghdr *message = prepare(&answer);
	struct cmsghdr *rights = CMSG_FIRSTHDR(message);

	*rights = (struct cmsghdr){ CMSG_LEN(sizeof(program)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &program, sizeof(program));
	if (program < 0) {
		answer.error = errno;
		message->msg_controllen = 0;
	}
	sendmsg(socket, message, MSG_NOSIGNAL);
}

/* It ends when its parent does. */
static _Noreturn void serve(int socket)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { 1 << CAP_SYS_ADMIN, 1 << CAP_SYS_ADMIN,
									   0 } };
	u32 id;

	dup2(socket, STDIN_FILENO);
	closefrom(STDOUT_FILENO);
	syscall(SYS_capset, &header, sets);
	while (recv(STDIN_FILENO, &id, sizeof(id), 0) == sizeof(id)) {
		int program = open_directly(id);

		answer_with(STDIN_FILENO, program);
		if (program >= 0)
			close(program);
	}
	_exit(0);
}

int finder_start(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || (child = fork()) < 0)
		return fail_errno("cannot start a process");
	if (!child)
		serve(ends[1]);
	close(ends[1]);
	channel = ends[0];
	return 0;
}

void finder_stop(void)
{
	close(channel);
	channel = -1;
	waitpid(child, NULL, 0);
}

int finder_open(u32 id)
{
	struct answer answer;
	struct msghdr *message = prepare(&answer);
	int program;

	if (channel < 0)
		return open_directly(id);
	if (send(channel, &id, sizeof(id), MSG_NOSIGNAL) < 0 || recvmsg(channel, message, MSG_CMSG_CLOEXEC) <= 0)
		answer.error = ECHILD;
	if (answer.error || !CMSG_FIRSTHDR(message)) {
		errno = answer.error ?: EMFILE;
		return -1;
	}
	memcpy(&program, CMSG_DATA(CMSG_FIRSTHDR(message)), sizeof(program));
	return program;
}
