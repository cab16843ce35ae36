// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/state.h"
#include "hopperd/http.h"

/* In milliseconds. */
enum { CLIENT_PATIENCE = 5000, REST = 1000 };

bool http_set_address(struct http *http, const char *text)
{
	const char *colon = strrchr(text, ':');
	char host[INET6_ADDRSTRLEN], *end;
	unsigned long port;
	int bracket, len;

	if (!colon || colon == text || !isdigit((u8)colon[1]))
		return false;
	port = strtoul(colon + 1, &end, 10);
	bracket = text[0] == '[' && colon[-1] == ']';
	len = colon - text - 2 * bracket;
	if (*end || !port || port > UINT16_MAX || len >= (int)sizeof(host))
		return false;
	snprintf(host, sizeof(host), "%.*s", len, text + bracket);
	http->name = text;
	if (bracket) {
		http->address.ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		return inet_pton(AF_INET6, host, &http->address.ipv6.sin6_addr);
	}
	http->address.ipv4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	return inet_pton(AF_INET, host, &http->address.ipv4.sin_addr);
}

void http_listen(struct http *http)
{
	int listener, on = 1;

	if (!http->name)
		return;
	listener = socket(http->address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	http->listens = listener >= 0 && !setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
			!setsockopt(listener, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) &&
			!bind(listener, &http->address.any, sizeof(http->address)) && !listen(listener, SOMAXCONN);
	if (http->listens) {
		http->listener = listener;
		if (http->warned)
			warnx("serving %s on %s now", http->path, http->name);
		return;
	}
	if (!http->warned)
		warn("warning: cannot serve %s on %s yet", http->path, http->name);
	http->warned = true;
	http->rest_until = boot_time() + REST;
	if (listener >= 0)
		close(listener);
}

static void dismiss(struct http_client *client)
{
	if (client->deadline)
		close(client->socket);
	free(client->bytes);
	*client = (struct http_client){};
}

void http_prepare(struct http *http, struct pollfd *sources)
{
	u64 now = boot_time();
	bool rests = now < http->rest_until;

	if (!http->listens && !rests)
		http_listen(http);
	for (int i = 0; i < HTTP_CLIENTS; i++) {
		struct http_client *client = &http->clients[i];

		if (now >= client->deadline)
			dismiss(client);
		sources[i].fd = client->deadline ? client->socket : -1;
		sources[i].events = client->answer_len ? POLLOUT : POLLIN;
	}
	sources[HTTP_CLIENTS] = (struct pollfd){ http->listens && !rests ? http->listener : -1, POLLIN, 0 };
}

/* The oldest client makes room, so idle ones cannot shut a scraper out. */
static void admit(struct http *http)
{
	int socket = accept4(http->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct http_client *oldest = http->clients;

	if (socket < 0) {
		/* Out of descriptors or memory, the listener stays readable and the loop would spin. */
		if (errno != EAGAIN && errno != ECONNABORTED)
			http->rest_until = boot_time() + REST;
		return;
	}
	for (struct http_client *client = http->clients; client < http->clients + HTTP_CLIENTS; client++)
		if (client->deadline < oldest->deadline)
			oldest = client;
	dismiss(oldest);
	oldest->deadline = boot_time() + CLIENT_PATIENCE;
	oldest->socket = socket;
	oldest->bytes = calloc(1, HTTP_REQUEST_SIZE + 1);
	if (!oldest->bytes)
		dismiss(oldest);
}

/* Null if the request is for our page. */
static const char *refusal_of(const struct http *http, const char *request)
{
	const char *path = request + strcspn(request, " ") + 1;

	if (strncmp(request, "GET ", 4) && strncmp(request, "HEAD ", 5))
		return "405 Method Not Allowed";
	if (strcspn(path, " ?\r\n") != strlen(http->path) || strncmp(path, http->path, strlen(http->path)))
		return "404 Not Found";
	return NULL;
}

static bool compose(const struct http *http, struct http_client *client, const char *refusal)
{
	char *body = NULL, *answer;
	size_t body_len;
	FILE *page = open_memstream(&body, &body_len);
	int len = -1;

	if (!page)
		return false;
	if (refusal)
		fprintf(page, "%s: only GET %s is served\n", refusal, http->path);
	else
		http->write_page(page, http->subject);
	if (!fclose(page))
		len = asprintf(&answer,
			       "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
			       "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n%s",
			       refusal ?: "200 OK", body_len, strncmp(client->bytes, "HEAD ", 5) ? body : "");
	free(body);
	if (len < 0)
		return false;
	free(client->bytes);
	client->bytes = answer;
	client->answer_len = len;
	client->done = 0;
	return true;
}

/* Both return whether to keep the client. */
static bool read_request(const struct http *http, struct http_client *client)
{
	ssize_t len = recv(client->socket, client->bytes + client->done, HTTP_REQUEST_SIZE - client->done, 0);

	if (len <= 0)
		return len < 0 && errno == EAGAIN;
	client->done += len;
	if (strstr(client->bytes, "\n\r\n") || strstr(client->bytes, "\n\n"))
		return compose(http, client, refusal_of(http, client->bytes));
	return client->done < HTTP_REQUEST_SIZE || compose(http, client, "431 Request Header Fields Too Large");
}

static bool write_answer(struct http_client *client)
{
	ssize_t len =
		send(client->socket, client->bytes + client->done, client->answer_len - client->done, MSG_NOSIGNAL);

	if (len < 0)
		return errno == EAGAIN;
	client->done += len;
	return client->done < client->answer_len;
}

void http_serve(struct http *http, const struct pollfd *sources)
{
	for (int i = 0; i < HTTP_CLIENTS; i++) {
		struct http_client *client = &http->clients[i];

		if (sources[i].revents && !(client->answer_len ? write_answer(client) : read_request(http, client)))
			dismiss(client);
	}
	if (sources[HTTP_CLIENTS].revents)
		admit(http);
}
