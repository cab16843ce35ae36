// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <poll.h>
#include <unistd.h>

#include "base/state.h"
#include "hopperctl/doctor/watch.h"

/* A busy router copies each of its tagged packets for us, so that must end. */
enum { MOST_FRAMES = 100000 };
enum { IPV4_PROTOCOL_AT = 9, IPV4_SENDER_AT = 12, IPV6_PROTOCOL_AT = 6, IPV6_SENDER_AT = 8 };

static int open_tap(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ethhdr, h_proto)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HOPPER_ETHERTYPE, 6, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 2),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + IPV4_PROTOCOL_AT),
		BPF_STMT(BPF_JMP | BPF_JA, 2),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 3),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + IPV6_PROTOCOL_AT),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HOPPER_IP_PROTOCOL, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };
	struct sockaddr_ll everywhere = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	int tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (tap < 0 || (!setsockopt(tap, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) &&
			!bind(tap, (void *)&everywhere, sizeof(everywhere))))
		return tap;
	close(tap);
	return -1;
}

static struct hopper_address sender_of(const struct hopper_head *head, const struct hopper_link *link)
{
	struct hopper_address sender = { .family = link->type == HOPPER_TYPE_IPV4 ? HOPPER_IPV4 :
						   link->type == HOPPER_TYPE_IPV6 ? HOPPER_IPV6 :
										    HOPPER_ETHERNET };
	u32 at = sender.family == HOPPER_ETHERNET ? ETH_ALEN :
		 sender.family == HOPPER_IPV4	  ? link->at + IPV4_SENDER_AT :
						    link->at + IPV6_SENDER_AT;

	memcpy(sender.bytes, head->bytes + at, hopper_address_len(sender.family));
	return sender;
}

static void take_frame(struct watch *watch, int tap)
{
	struct sockaddr_ll from = {};
	struct hopper_head head = {};
	ssize_t len = recvfrom(tap, &head, sizeof(head), MSG_TRUNC, (void *)&from, &(socklen_t){ sizeof(from) });
	struct strangers *strangers;
	struct hopper_packet packet;
	struct hopper_link link;

	if (len < 0 || from.sll_hatype != ARPHRD_ETHER)
		return;
	hopper_parse_link(&head, len, &link);
	if (hopper_parse(&head, &link, &packet) != HOPPER_MALFORMED)
		return;
	strangers = link.type == HOPPER_ETHERTYPE ? &watch->by_ethertype : &watch->by_protocol;
	if (!strangers->count++) {
		strangers->ifindex = from.sll_ifindex;
		strangers->sender = sender_of(&head, &link);
	}
}

void watch_wire(struct watch *watch, u32 seconds)
{
	u64 now = boot_time(), end = now + seconds * 1000ull;
	struct pollfd tap = { .events = POLLIN };

	if (watch->is_done || !seconds)
		return;
	watch->is_done = true;
	tap.fd = open_tap();
	watch->error = tap.fd < 0 ? errno : 0;
	for (u32 frames = 0; now < end; now = boot_time()) {
		if (poll(&tap, 1, end - now) <= 0)
			continue;
		take_frame(watch, tap.fd);
		if (++frames == MOST_FRAMES) {
			close(tap.fd);
			tap.fd = -1;
		}
	}
	if (tap.fd >= 0)
		close(tap.fd);
}
