/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Serves one page from inside a poll loop. It never waits, and no client can make it hold more than a fixed room. */
#ifndef HOPPER_HTTP_H
#define HOPPER_HTTP_H

#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>

#include "platform.h"

enum { HTTP_CLIENTS = 8, HTTP_SOURCES = HTTP_CLIENTS + 1, HTTP_REQUEST_SIZE = 8192 };

struct http_client {
	u64 deadline; /* 0 where there is no client */
	int socket;
	char *bytes; /* the request, and then the answer */
	size_t done;
	size_t answer_len; /* 0 while the request is being read */
};

/* The caller sets the first three, and leaves the rest zero. */
struct http {
	const char *path;
	void (*write_page)(FILE *page, const void *subject);
	const void *subject;

	const char *name; /* of the address; null if nothing is to be served */
	union {
		struct sockaddr any;
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
	} address;
	bool listens;
	bool warned;
	int listener;
	u64 rest_until; /* after a failure to listen or to accept */
	struct http_client clients[HTTP_CLIENTS];
};

/* False unless `text` is like 127.0.0.1:9253 or [::1]:9253. It must last. */
bool http_set_address(struct http *http, const char *text);
/* The address need not be up yet. A failure is only a warning, and http_prepare() tries again. */
void http_listen(struct http *http);
/* Fills in HTTP_SOURCES entries, and closes overdue clients. Call it before each poll, and at least once a second. */
void http_prepare(struct http *http, struct pollfd *sources);
void http_serve(struct http *http, const struct pollfd *sources);

#endif
