// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/health.h"

#define NAME "\0hopperd"

enum { BACKLOG = 8, PATIENCE_SECONDS = 3, ADDRESS_LEN = offsetof(struct sockaddr_un, sun_path) + sizeof(NAME) - 1 };

static const struct sockaddr_un address = { AF_UNIX, NAME };

/* An abstract socket has no permissions, so each end asks who the other is. */
static bool peer_is_root(int socket)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &len) && !peer.uid;
}

int health_listen(void)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (listener >= 0 && !bind(listener, (const void *)&address, ADDRESS_LEN) && !listen(listener, BACKLOG))
		return listener;
	warn("warning: 'hopperctl doctor' will not find this hopperd%s",
	     errno == EADDRINUSE ? " (is another one running?)" : "");
	if (listener >= 0)
		close(listener);
	return -1;
}

void health_answer(int listener, const struct health *health)
{
	int caller = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (caller < 0)
		return;
	if (peer_is_root(caller))
		send(caller, health, sizeof(*health), MSG_NOSIGNAL);
	close(caller);
}

enum health_result health_ask(struct health *health)
{
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
	int daemon = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	enum health_result result = HEALTH_ABSENT;

	*health = (struct health){};
	if (daemon < 0)
		return result;
	setsockopt(daemon, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(daemon, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (connect(daemon, (const void *)&address, ADDRESS_LEN))
		result = errno == EAGAIN ? HEALTH_STUCK : HEALTH_ABSENT;
	else if (peer_is_root(daemon))
		result = recv(daemon, health, sizeof(*health), 0) > 0 ? HEALTH_HEARD : HEALTH_STUCK;
	health->problem[sizeof(health->problem) - 1] = 0;
	close(daemon);
	return result;
}
