/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells a socket that its packet has no flow. Zephyr passes on no error from a driver or a filter,
 * so the linker puts these functions in front of the stack's.
 */
#include "kinds.h"
#include "reset.h"

int __real_net_try_send_data(struct net_pkt *pkt, k_timeout_t timeout);

struct question {
	struct net_eth_hdr header;
	struct net_pkt *pkt; /* has what follows the header, or else `bytes` has it */
	const void *bytes;
	size_t len;
	bool refused;
};

/* The start of a packet decides, and the rest may be longer than a frame. */
static void answer(void *argument)
{
	struct question *question = argument;
	size_t at = sizeof(question->header), room = sizeof(hopper_node.head) - at;
	u8 *frame = hopper_node.frame;

	memcpy(frame, &question->header, at);
	if (question->pkt) {
		net_buf_linearize(frame + at, room, question->pkt->buffer, 0, room);
	} else {
		memcpy(frame + at, question->bytes, MIN(question->len, room));
	}
	question->refused = hopper_refuse(at + question->len);
	if (IS_ENABLED(CONFIG_NET_TCP) && question->refused && question->len <= room) {
		hopper_reset_connection(at + question->len);
	}
}

static bool is_refused(struct net_if *iface, struct question *question)
{
	enum hopper_kind kind = hopper_kind_of(iface);

	if (kind == HOPPER_KIND_OURS) {
		hopper_packets_ask(answer, question);
		return question->refused;
	}
	return hopper_filters_refuse(iface, sys_be16_to_cpu(question->header.type), HOPPER_NO_FLOW);
}

static bool is_to_itself(struct net_pkt *pkt)
{
	if (IS_ENABLED(CONFIG_NET_IPV6) && net_pkt_family(pkt) == NET_AF_INET6) {
		return net_ipv6_is_addr_loopback_raw(NET_IPV6_HDR(pkt)->dst) ||
		       net_ipv6_is_my_addr_raw(NET_IPV6_HDR(pkt)->dst);
	}
	return IS_ENABLED(CONFIG_NET_IPV4) &&
	       (net_ipv4_is_addr_loopback_raw(NET_IPV4_HDR(pkt)->dst) ||
		net_ipv4_is_my_addr_raw(NET_IPV4_HDR(pkt)->dst));
}

static bool is_syn(struct net_pkt *pkt, bool ipv6)
{
	size_t at = (ipv6 ? NET_IPV6H_LEN : NET_IPV4H_LEN) + offsetof(struct net_tcp_hdr, flags);
	u8 protocol = ipv6 ? NET_IPV6_HDR(pkt)->nexthdr : NET_IPV4_HDR(pkt)->proto, flags;

	return IS_ENABLED(CONFIG_NET_TCP) && protocol == NET_IPPROTO_TCP &&
	       net_buf_linearize(&flags, 1, pkt->buffer, at, 1) && flags == HOPPER_SYN;
}

/* TCP's segments name no socket. Only its first matters, since it sends the others again. */
static bool has_waiting_socket(struct net_pkt *pkt)
{
	bool ipv6 = net_pkt_family(pkt) == NET_AF_INET6;

	return pkt->buffer && net_pkt_iface(pkt) && (ipv6 || net_pkt_family(pkt) == NET_AF_INET) &&
	       (net_pkt_context(pkt) || is_syn(pkt, ipv6));
}

int __wrap_net_try_send_data(struct net_pkt *pkt, k_timeout_t timeout)
{
	if (pkt && has_waiting_socket(pkt) && !is_to_itself(pkt)) {
		bool ipv6 = net_pkt_family(pkt) == NET_AF_INET6;
		struct question question = {
			.header.type = net_htons(ipv6 ? HOPPER_TYPE_IPV6 : HOPPER_TYPE_IPV4),
			.pkt = pkt,
			.len = net_pkt_get_len(pkt),
		};

		memcpy(&question.header.src, hopper_node.mac, sizeof(hopper_node.mac));
		if (is_refused(net_pkt_iface(pkt), &question)) {
			return -EPERM;
		}
	}
	return __real_net_try_send_data(pkt, timeout);
}

#ifdef CONFIG_NET_SOCKETS_PACKET
int __real_net_context_sendto(struct net_context *context, const void *bytes, size_t len,
			      const struct net_sockaddr *to, net_socklen_t to_len,
			      net_context_send_cb_t callback, k_timeout_t timeout, void *user_data);

static bool is_frame_refused(struct net_context *context, const u8 *bytes, size_t len,
			     const struct net_sockaddr_ll *to)
{
	struct net_if *iface = net_if_get_by_index(to->sll_ifindex);
	struct question question = { .header.type = to->sll_protocol, .bytes = bytes, .len = len };

	if (net_context_get_type(context) == NET_SOCK_DGRAM) {
		memcpy(&question.header.dst, to->sll_addr, sizeof(question.header.dst));
		memcpy(&question.header.src, hopper_node.mac, sizeof(hopper_node.mac));
	} else if (len >= sizeof(question.header)) {
		memcpy(&question.header, bytes, sizeof(question.header));
		question.bytes = bytes + sizeof(question.header);
		question.len -= sizeof(question.header);
	} else {
		return false;
	}
	return iface && is_refused(iface, &question);
}

/* The frames of a packet socket do not pass net_try_send_data(). */
int __wrap_net_context_sendto(struct net_context *context, const void *bytes, size_t len,
			      const struct net_sockaddr *to, net_socklen_t to_len,
			      net_context_send_cb_t callback, k_timeout_t timeout, void *user_data)
{
	if (net_context_get_family(context) == NET_AF_PACKET && to &&
	    to_len >= sizeof(struct net_sockaddr_ll) &&
	    is_frame_refused(context, bytes, len, (const void *)to)) {
		return -EPERM;
	}
	return __real_net_context_sendto(context, bytes, len, to, to_len, callback, timeout,
					 user_data);
}
#endif
