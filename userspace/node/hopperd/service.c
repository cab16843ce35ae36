// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "platform.h"
#include "base/failure.h"
#include "hopperd/service.h"

int service_drop_privileges(bool keep_bpf)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	u64 kept = 1ull << CAP_NET_ADMIN | (u64)keep_bpf << CAP_BPF;

	if (syscall(SYS_capget, &header, sets) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return fail_errno("cannot drop privileges");
	/* Started without CAP_SETPCAP, it cannot shrink the bounding set, and no_new_privs has to do. */
	if (sets[0].effective & 1u << CAP_SETPCAP)
		for (int capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++)
			if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability, 0, 0, 0))
				return fail_errno("cannot drop capability %d", capability);
	for (int i = 0; i < _LINUX_CAPABILITY_U32S_3; i++) {
		sets[i].effective = sets[i].permitted &= kept >> 32 * i;
		sets[i].inheritable = 0;
	}
	return syscall(SYS_capset, &header, sets) ? fail_errno("cannot drop privileges") : 0;
}

void service_notify(const char *message)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *path = getenv("NOTIFY_SOCKET");
	size_t len = path ? strlen(path) : 0;
	int notifier;

	if (!len)
		return;
	if (len >= sizeof(address.sun_path))
		return warnx("warning: NOTIFY_SOCKET is too long: %s", path);
	memcpy(address.sun_path, path, len);
	if (path[0] == '@')
		address.sun_path[0] = 0;
	notifier = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (notifier < 0 || sendto(notifier, message, strlen(message), 0, (struct sockaddr *)&address,
				   offsetof(struct sockaddr_un, sun_path) + len) < 0)
		warn("warning: cannot notify %s", path);
	if (notifier >= 0)
		close(notifier);
}
