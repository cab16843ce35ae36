// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The input is a list of requests to the module: the command, a byte of choices, the number of an allocation that is
 * to fail or 0, and a part that holds the attributes. This runs on the debug kernel, whose sanitizers do the judging
 * and whose KCOV tells libFuzzer where the module went.
 */
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/genetlink.h>
#include <linux/kcov.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "netlink.h"

enum choice { AS_IT_IS = 1, DUMP = 2 };
enum { TRACE_WORDS = 1 << 18, MAX_REQUESTS = 8 };

static __attribute__((used, section("__libfuzzer_extra_counters"))) u8 edges[1 << 14];
static u8 message[1 << 17] __attribute__((aligned(8)));
static struct mnl_socket *netlink;
static unsigned long *trace;
static int fail_nth;
static u16 family;

static struct nlmsghdr *begin(u16 to, u8 command, u16 flags)
{
	struct nlmsghdr *request = mnl_nlmsg_put_header(message);

	request->nlmsg_type = to;
	request->nlmsg_flags = NLM_F_REQUEST | flags;
	((struct genlmsghdr *)mnl_nlmsg_put_extra_header(request, GENL_HDRLEN))->cmd = command;
	return request;
}

/* The kernel answers within the call, so whatever it has to say is there already. */
static void exchange(const struct nlmsghdr *request)
{
	mnl_socket_sendto(netlink, request, request->nlmsg_len);
	while (recv(mnl_socket_get_fd(netlink), message, sizeof(message), MSG_DONTWAIT) > 0)
		;
}

static void fail_allocation(u8 number)
{
	assert(dprintf(fail_nth, "%u", number) > 0);
}

static void request_from(struct input *input)
{
	u8 command = take_byte(input), choices = take_byte(input), failing = take_byte(input);
	struct nlmsghdr *request = begin(family, command, choices & DUMP ? NLM_F_DUMP : NLM_F_ACK);
	struct input attributes = take_part(input);
	struct nlattr *attribute;

	memcpy(mnl_nlmsg_get_payload_tail(request), attributes.bytes, attributes.len);
	request->nlmsg_len += attributes.len;
	mnl_attr_for_each(attribute, request, GENL_HDRLEN)
		if (mnl_attr_get_type(attribute) == HOPPER_A_BUNDLE && !(choices & AS_IT_IS))
			mend_bundle(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
	if (failing)
		fail_allocation(failing);
	exchange(request);
	if (failing)
		fail_allocation(0);
}

int LLVMFuzzerInitialize(int *, char ***)
{
	struct nlmsghdr *request = begin(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, 0);
	int kcov = open("/sys/kernel/debug/kcov", O_RDWR);
	struct nlattr *attribute;

	fail_nth = open("/proc/thread-self/fail-nth", O_WRONLY);
	netlink = mnl_socket_open(NETLINK_GENERIC);
	assert(fail_nth >= 0 && netlink && !ioctl(kcov, KCOV_INIT_TRACE, TRACE_WORDS));
	trace = mmap(NULL, TRACE_WORDS * sizeof(*trace), PROT_READ | PROT_WRITE, MAP_SHARED, kcov, 0);
	assert(trace != MAP_FAILED && !ioctl(kcov, KCOV_ENABLE, KCOV_TRACE_PC));
	mnl_attr_put_strz(request, CTRL_ATTR_FAMILY_NAME, HOPPER_GENL_NAME);
	exchange(request);
	assert(request->nlmsg_type == GENL_ID_CTRL);
	mnl_attr_for_each(attribute, request, GENL_HDRLEN)
		if (mnl_attr_get_type(attribute) == CTRL_ATTR_FAMILY_ID)
			family = mnl_attr_get_u16(attribute);
	return 0;
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	struct input input = { bytes, len };

	trace[0] = 0;
	for (int i = 0; i < MAX_REQUESTS && input.len; i++)
		request_from(&input);
	exchange(begin(family, HOPPER_CMD_UNLOAD, NLM_F_ACK));
	for (unsigned long i = 2; i <= trace[0]; i++)
		edges[(trace[i] ^ trace[i - 1] >> 1) % sizeof(edges)] = 1;
	return 0;
}
