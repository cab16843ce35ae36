// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/failure.h"
#include "hopperd/transport.h"

enum { IPV4_LEN = 20, IPV6_LEN = 40, RECEIVE_ROOM = 1 << 20 };

union ancillary {
	struct cmsghdr header;
	u8 bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static int set_option(int socket, int level, int name, int value)
{
	return setsockopt(socket, level, name, &value, sizeof(value));
}

/* Only replies in a control epoch wake us. An IPv4 socket sees the IP header, and an IPv6 one does not. */
static int attach_filter(int socket, u32 header_at)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, header_at),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff00 | HOPPER_DATA_EPOCHS),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (HOPPER_VERSION << 4 | HOPPER_REPLY) << 8 | HOPPER_DATA_EPOCHS, 0,
			 1),
		BPF_STMT(BPF_RET | BPF_K, TRANSPORT_PACKET_SIZE),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) ?:
		       set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, RECEIVE_ROOM);
}

int transport_open(struct transport *transport)
{
	const int kind = SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC;
	int ipv4 = socket(AF_INET, kind, HOPPER_IP_PROTOCOL), ipv6;

	/* PROBE sets DF, and lets no forged ICMP error shut the channel. */
	if (ipv4 < 0 || attach_filter(ipv4, IPV4_LEN) || set_option(ipv4, IPPROTO_IP, IP_PKTINFO, 1) ||
	    set_option(ipv4, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE))
		return fail_errno("cannot open a raw IPv4 socket");
	ipv6 = socket(AF_INET6, kind, HOPPER_IP_PROTOCOL);
	if (ipv6 < 0 ? errno != EAFNOSUPPORT :
		       attach_filter(ipv6, 0) || set_option(ipv6, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) ||
			       set_option(ipv6, IPPROTO_IPV6, IPV6_DONTFRAG, 1))
		return fail_errno("cannot open a raw IPv6 socket");
	*transport = (struct transport){ .sockets = { ipv4, ipv6 } };
	hopper_random(&transport->instance, sizeof(transport->instance));
	hopper_random(&transport->sequence, sizeof(transport->sequence));
	return 0;
}

static void *add_ancillary(struct msghdr *header, int level, int type, size_t len)
{
	struct cmsghdr *item = header->msg_control;

	*item = (struct cmsghdr){ .cmsg_len = CMSG_LEN(len), .cmsg_level = level, .cmsg_type = type };
	header->msg_controllen = CMSG_SPACE(len);
	return CMSG_DATA(item);
}

/* The source goes with each packet, since a socket cannot be bound to an address that is not there yet. */
static int send_packet(const struct transport *transport, const struct hopper_flow *flow, struct iovec *packet)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6 };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET };
	union ancillary ancillary = { .bytes = {} };
	struct msghdr header = { .msg_iov = packet, .msg_iovlen = 1, .msg_control = &ancillary };
	int socket = transport->sockets[flow->family == HOPPER_IPV6];

	if (socket < 0)
		return EAFNOSUPPORT;
	if (flow->family == HOPPER_IPV4) {
		struct in_pktinfo *info = add_ancillary(&header, IPPROTO_IP, IP_PKTINFO, sizeof(*info));

		memcpy(&info->ipi_spec_dst, flow->sender, sizeof(info->ipi_spec_dst));
		memcpy(&ipv4.sin_addr, flow->receiver, sizeof(ipv4.sin_addr));
		header.msg_name = &ipv4;
		header.msg_namelen = sizeof(ipv4);
	} else {
		struct in6_pktinfo *info = add_ancillary(&header, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(*info));

		memcpy(&info->ipi6_addr, flow->sender, sizeof(info->ipi6_addr));
		memcpy(&ipv6.sin6_addr, flow->receiver, sizeof(ipv6.sin6_addr));
		header.msg_name = &ipv6;
		header.msg_namelen = sizeof(ipv6);
	}
	return sendmsg(socket, &header, 0) < 0 ? errno : 0;
}

static int send_from(struct transport *transport, struct control_source *source, const u8 *message, size_t len,
		     bool other_epoch)
{
	u8 bytes[DATAGRAM_OVERHEAD + HOPPER_MAX_DATAGRAM];
	struct iovec packet = { .iov_base = bytes };
	const struct control_epoch *epoch;

	source->epoch = (source->epoch + other_epoch) % source->keys.count;
	epoch = &source->keys.epochs[source->epoch];
	packet.iov_len = datagram_tag(epoch, transport->instance, transport->sequence++, message, len, bytes);
	return send_packet(transport, &epoch->flow, &packet);
}

/*
 * The kernel refuses a source that the machine does not have. Of the other copies, the controller answers the first.
 * They take turns at that, since an address may work in one direction only.
 */
void transport_send(struct transport *transport, const u8 *message, size_t len, bool other_epoch)
{
	const struct hopper_flow *listed = &transport->sources[SOURCE_LISTED].keys.epochs[0].flow;
	bool has_left = false;
	int error = 0;

	for (u32 i = 0; i < SOURCE_COUNT; i++) {
		u32 place = transport->earlier_goes_first ? SOURCE_COUNT - 1 - i : i;
		int result;

		if (!transport->sources[place].keys.count)
			continue;
		result = send_from(transport, &transport->sources[place], message, len, other_epoch);
		has_left |= !result;
		if (place == SOURCE_LISTED)
			error = result;
	}
	transport->earlier_goes_first = !transport->earlier_goes_first;
	if (has_left)
		error = 0;
	if (error && error != transport->last_error)
		warnx("cannot reach the controller at %s from %s yet: %s",
		      address_text(listed->family, listed->receiver), address_text(listed->family, listed->sender),
		      strerror(error));
	transport->last_error = error;
}

/* As much of it as the checks read. */
static void rebuild_ipv6_header(u8 *ip, size_t content_len, const struct in6_addr *from, const struct in6_addr *to)
{
	hopper_put_be(32, ip, 6u << 28);
	hopper_put_be(32, ip + 4, content_len << 16 | HOPPER_IP_PROTOCOL << 8);
	memcpy(ip + 8, from, sizeof(*from));
	memcpy(ip + 24, to, sizeof(*to));
}

bool transport_receive(const struct transport *transport, int which, struct arrival *arrival)
{
	size_t missing = which ? IPV6_LEN : 0;
	struct iovec packet = { arrival->bytes + missing, sizeof(arrival->bytes) - missing };
	union ancillary ancillary = { .bytes = {} };
	struct sockaddr_in6 from;
	struct msghdr header = { .msg_name = &from,
				 .msg_namelen = sizeof(from),
				 .msg_iov = &packet,
				 .msg_iovlen = 1,
				 .msg_control = &ancillary,
				 .msg_controllen = sizeof(ancillary) };
	ssize_t len = recvmsg(transport->sockets[which], &header, 0);
	const void *info = CMSG_DATA(&ancillary.header);

	if (len < 0)
		return false;
	if (which) {
		const struct in6_pktinfo *to = info;

		rebuild_ipv6_header(arrival->bytes, len, &from.sin6_addr, &to->ipi6_addr);
		arrival->ifindex = to->ipi6_ifindex;
	} else {
		arrival->ifindex = ((const struct in_pktinfo *)info)->ipi_ifindex;
	}
	/* The listed source comes last, and so judges what is for none of them. */
	arrival->source = SOURCE_COUNT;
	do
		arrival->verdict = datagram_untag(&transport->sources[--arrival->source].keys, arrival->bytes,
						  missing + len, &arrival->reply);
	while (arrival->source != SOURCE_LISTED &&
	       (arrival->verdict == HOPPER_NO_KEY || arrival->verdict == HOPPER_UNKNOWN_EPOCH));
	return true;
}
