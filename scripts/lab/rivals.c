// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A normal task and a SCHED_FIFO one on one CPU, each with a cable of its own between the same two namespaces.
 *
 *   rivals race NEAR FAR PACKETS SOURCES   both send both ways; prints how many were sent, arrived and were damaged
 *   rivals wait NEAR FAR SIZE SEGMENT      one sends, and the other prints its longest waits to wake, and then to send
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum { NORMAL, URGENT, PORT = 5683, LONGEST_RACER = 200, WAKES = 2000, SECOND = 1000000000 };

/* By task, and then by namespace. */
static int sockets[2][2];
static atomic_long sent, arrived, damaged;
static atomic_bool is_over;
static long wanted, sources, longest_wake, longest_send;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static void sleep_until(long time)
{
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){ time / SECOND, time % SECOND }, NULL);
}

static struct sockaddr_in address_of(int task, int end)
{
	return (struct sockaddr_in){ AF_INET, htons(PORT), { htonl(10 << 24 | task << 8 | (1 + end)) }, {} };
}

static void open_sockets(char **namespaces)
{
	for (int end = 0; end < 2; end++) {
		if (setns(open(namespaces[end], O_RDONLY), CLONE_NEWNET))
			err(1, "cannot enter %s", namespaces[end]);
		for (int task = NORMAL; task <= URGENT; task++) {
			struct sockaddr_in own = address_of(task, end);
			int one = sockets[task][end] = socket(AF_INET, SOCK_DGRAM, 0);

			if (bind(one, (void *)&own, sizeof(own)) ||
			    setsockopt(one, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 1 << 24 }, sizeof(int)))
				err(1, "cannot open a socket");
		}
	}
}

/* Each source address makes another flow, whose first packet fills the caches. */
static void send_from(int task, int end, int source, void *bytes, int len)
{
	struct sockaddr_in peer = address_of(task, !end);
	struct {
		struct cmsghdr header;
		struct in_pktinfo info;
	} from = { { CMSG_LEN(sizeof(from.info)), IPPROTO_IP, IP_PKTINFO },
		   { .ipi_spec_dst = address_of(task, end + 2 * source).sin_addr } };
	struct msghdr message = { &peer, sizeof(peer), &(struct iovec){ bytes, len }, 1, &from, sizeof(from), 0 };

	if (sendmsg(sockets[task][end], &message, 0) != len)
		err(1, "cannot send");
}

/* A packet is one byte over and over: its length, and its task in the lowest bit. */
static void collect(int task)
{
	unsigned char bytes[LONGEST_RACER + 1];
	ssize_t len;

	for (int end = 0; end < 2; end++) {
		while ((len = recv(sockets[task][end], bytes, sizeof(bytes), MSG_DONTWAIT)) > 0) {
			arrived++;
			damaged += bytes[0] != ((len & ~1) | task) || memcmp(bytes, bytes + 1, len - 1);
		}
	}
}

static void *race(void *argument)
{
	unsigned char bytes[LONGEST_RACER];
	unsigned int task = (long)argument, seed = task;

	while (sent < wanted) {
		int len = 2 + rand_r(&seed) % (LONGEST_RACER - 1), end = rand_r(&seed) % 2;
		long began = now();

		memset(bytes, (len & ~1) | task, len);
		sent++;
		send_from(task, end, rand_r(&seed) % sources, bytes, len);
		collect(task);
		/* For about as long as the other task takes for a packet, on a machine of any speed. */
		if (task == URGENT)
			sleep_until(now() + (now() - began) * (100 + rand_r(&seed) % 200) / 100);
	}
	return NULL;
}

/* Its packets are of no flow, and go to its own machine. */
static void *wait_and_send(void *unused)
{
	struct sockaddr_in self = { AF_INET, htons(PORT), { htonl(INADDR_LOOPBACK) }, {} };
	int one = socket(AF_INET, SOCK_DGRAM, 0);
	unsigned int seed = 1;
	char byte = 0;

	if (bind(one, (void *)&self, sizeof(self)) || connect(one, (void *)&self, sizeof(self)))
		err(1, "cannot open a socket");
	for (int i = -10; i < WAKES; i++) {
		long due = now() + 100000 + rand_r(&seed) % 400000, woke;

		sleep_until(due);
		woke = now();
		if (send(one, &byte, 1, 0) != 1)
			err(1, "cannot send");
		longest_send = i < 0 ? 0 : MAX(longest_send, now() - woke);
		longest_wake = i < 0 ? 0 : MAX(longest_wake, woke - due);
		recv(one, &byte, 1, MSG_DONTWAIT);
	}
	is_over = true;
	return unused;
}

static void keep_sending(int size, int segment)
{
	static char bytes[1 << 16];

	if (setsockopt(sockets[NORMAL][0], SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment)))
		err(1, "cannot segment");
	while (!is_over) {
		send_from(NORMAL, 0, 0, bytes, size);
		while (recv(sockets[NORMAL][1], bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
			arrived++;
	}
}

static pthread_t start_urgent(void *(*task)(void *))
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 1 << 18);
	pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
	pthread_attr_setschedpolicy(&attributes, SCHED_FIFO);
	pthread_attr_setschedparam(&attributes, &(struct sched_param){ 80 });
	if (pthread_create(&thread, &attributes, task, (void *)URGENT))
		errx(1, "cannot start a real-time task");
	return thread;
}

int main(int count, char **arguments)
{
	bool races = count == 6 && !strcmp(arguments[1], "race");
	cpu_set_t first = {};
	pthread_t urgent;

	if (!races && (count != 6 || strcmp(arguments[1], "wait")))
		errx(2, "usage: rivals race NEAR FAR PACKETS SOURCES | wait NEAR FAR SIZE SEGMENT");
	CPU_SET(0, &first);
	if (sched_setaffinity(0, sizeof(first), &first) || mlockall(MCL_CURRENT | MCL_FUTURE))
		err(1, "cannot prepare");
	open_sockets(arguments + 2);
	wanted = atol(arguments[4]);
	sources = atol(arguments[5]);
	urgent = start_urgent(races ? race : wait_and_send);
	if (races)
		race((void *)NORMAL);
	else
		keep_sending(wanted, atoi(arguments[5]));
	pthread_join(urgent, NULL);
	/* ksoftirqd may have been left with the last ones. */
	for (int tries = 500; races && tries && arrived < sent; tries--) {
		usleep(10000);
		collect(NORMAL);
		collect(URGENT);
	}
	if (races)
		printf("%ld %ld %ld\n", sent, arrived, damaged);
	else
		printf("%ld %ld %ld\n", longest_wake, longest_send, arrived);
	return 0;
}
