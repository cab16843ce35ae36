// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Others that use HOPPER's IP protocol number or EtherType: programs, parts of the kernel, and machines on the wire. */
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "hopperctl/doctor/capture.h"
#include "hopperctl/doctor/doctor.h"

#define PROTOCOL "IP protocol " HOPPER_IP_PROTOCOL_TEXT
#define ETHERTYPE "EtherType " HOPPER_ETHERTYPE_TEXT
#define RENUMBER(option) "give the other one another number, or build all of HOPPER with another " option

/* The process that has this socket open, or 0. */
static int holder_of(u64 inode)
{
	const char *wanted = text_of("socket:[%" PRIu64 "]", inode);
	glob_t files = {};
	int pid = 0;

	glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &files);
	for (size_t i = 0; !pid && i < files.gl_pathc; i++) {
		char target[64] = "";

		if (readlink(files.gl_pathv[i], target, sizeof(target) - 1) > 0 && !strcmp(target, wanted))
			pid = atoi(files.gl_pathv[i] + strlen("/proc/"));
	}
	globfree(&files);
	return pid;
}

/* hopperd, or `hopper controller`, however Python was told to run that. */
static bool is_ours(int pid, const char *name)
{
	size_t len = 0;
	char *words = capture_file(text_of("/proc/%d/cmdline", pid), &len);
	bool found = !strcmp(name, "hopperd"), follows_hopper = false;

	for (const char *word = words; words && word < words + len; word += strlen(word) + 1) {
		found |= follows_hopper && !strcmp(word, "controller");
		follows_hopper |= !strcmp(basename(word), "hopper");
	}
	free(words);
	return found;
}

static void tell_socket(struct exam *exam, u64 inode, const char *kind, const char *fix)
{
	int pid = holder_of(inode);
	char *name = pid ? capture_file(text_of("/proc/%d/comm", pid), NULL) : NULL;

	if (name)
		name[strcspn(name, "\n")] = 0;
	if (!name || !is_ours(pid, name))
		finding(exam, WARNING, fix, "%s has %s, which is HOPPER's too",
			name ? text_of("%s (process %d)", name, pid) : "a program that cannot be seen from here", kind);
	free(name);
}

/* `format` reads a line's number and inode. */
static void check_sockets(struct exam *exam, const char *path, const char *format, u32 ours, const char *kind,
			  const char *fix)
{
	char *text = capture_file(path, NULL), *rest = text, *line;
	u32 number;
	u64 inode;

	while ((line = strsep(&rest, "\n")))
		if (sscanf(line, format, &number, &inode) == 2 && number == ours)
			tell_socket(exam, inode, kind, fix);
	free(text);
}

/* Packet sockets are listed here too, under functions of their own. */
static void check_handlers(struct exam *exam)
{
	char *text = capture_file("/proc/net/ptype", NULL), *rest = text, *line;
	u32 type;
	int at;

	while ((line = strsep(&rest, "\n")))
		if (sscanf(line, "%4x %n", &type, &at) == 1 && type == HOPPER_ETHERTYPE && !strstr(line, "packet_rcv"))
			finding(exam, WARNING, RENUMBER("HOPPER_ETHERTYPE"),
				"the kernel hands " ETHERTYPE ", which is HOPPER's too, to %s", line + at);
	free(text);
}

/* The kernel lists no handlers of IP protocols, so only the module's own complaint shows that the place is taken. */
static void check_registration(struct exam *exam)
{
	char *log = exam->node.host.socket ? NULL : capture_output((const char *[]){ "dmesg", NULL }, NULL);

	if (log && strstr(log, "hopper: another module handles " PROTOCOL "\n"))
		finding(exam, PROBLEM, RENUMBER("HOPPER_IP_PROTOCOL"),
			"the module could not be loaded, since another one handles " PROTOCOL);
	free(log);
}

static void tell_strangers(struct exam *exam, const struct strangers *strangers, const char *number, const char *fix)
{
	const struct link *link = link_by_index(&exam->links, strangers->ifindex);

	if (strangers->count)
		finding(exam, WARNING, fix,
			"%u packets had %s but not HOPPER's form, such as one from %s on %s; "
			"a node that enforces drops them as malformed",
			strangers->count, number, address_text(strangers->sender.family, strangers->sender.bytes),
			link ? link->name : "a new interface");
}

void check_numbers(struct exam *exam)
{
	const char *raw_line = "%*d: %*[0-9A-F]:%x %*s %*s %*s %*s %*s %*s %*s %" SCNu64;
	const char *packet_line = "%*s %*d %*d %x %*d %*d %*u %*u %" SCNu64;

	check_sockets(exam, "/proc/net/raw", raw_line, HOPPER_IP_PROTOCOL, "a raw IPv4 socket for " PROTOCOL,
		      RENUMBER("HOPPER_IP_PROTOCOL"));
	check_sockets(exam, "/proc/net/raw6", raw_line, HOPPER_IP_PROTOCOL, "a raw IPv6 socket for " PROTOCOL,
		      RENUMBER("HOPPER_IP_PROTOCOL"));
	check_sockets(exam, "/proc/net/packet", packet_line, HOPPER_ETHERTYPE, "a packet socket for " ETHERTYPE,
		      RENUMBER("HOPPER_ETHERTYPE"));
	check_handlers(exam);
	check_registration(exam);
	watch_wire(&exam->watch, exam->seconds);
	if (exam->watch.error)
		finding(exam, WARNING, NULL, "cannot listen for others' packets: %s", strerror(exam->watch.error));
	tell_strangers(exam, &exam->watch.by_protocol, PROTOCOL, RENUMBER("HOPPER_IP_PROTOCOL"));
	tell_strangers(exam, &exam->watch.by_ethertype, ETHERTYPE, RENUMBER("HOPPER_ETHERTYPE"));
	if (nothing_found(exam))
		finding(exam, OK, NULL, "nothing else was found to use " PROTOCOL " or " ETHERTYPE);
}
