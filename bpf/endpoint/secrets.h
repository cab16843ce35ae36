/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ways by which what is encrypted on the wire could otherwise get there in the clear. */
#ifndef HOPPER_ENDPOINT_SECRETS_H
#define HOPPER_ENDPOINT_SECRETS_H

#include "judge.h"
#include "receive.h"
#include "send.h"

/* Whether an encrypted flow in Ethernet mode permits the frame. It leaves the frame read in that mode. */
HOPPER_OUTLINE int is_secret_frame(struct work *work, const struct hopper_config *config)
{
	return work && config && read_as_ethernet(work) && first_flow(work, config, HOPPER_ENCRYPTED);
}

/* Whether an encrypted flow permits it, or might if it could be read. It leaves it as hopper_parse_plain() does. */
HOPPER_OUTLINE int is_secret(struct work *work, const struct hopper_config *config)
{
	if (!work || !config || !config->encrypted_flows)
		return false;
	bool as_frame = is_secret_frame(work, config), as_packet;

	if (hopper_parse_plain(&work->head, &work->link, &work->packet) && recall_ports(&work->packet, config))
		as_packet = first_flow(work, config, HOPPER_ENCRYPTED);
	else
		as_packet = has_secrets(config, &work->packet.flow);
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	return as_frame || as_packet;
}

/* Cuts an ICMP error that is not to leave encrypted down to the least that it must quote. False if that fails. */
TAKES_CONTEXT int hide_quotation(struct __sk_buff *skb, struct work *work, const struct hopper_config *config)
{
	if (!work)
		return false;
	u8 *ip = work->head.bytes + (work->link.at & 0x1f), family = work->packet.flow.family;

	if (family == HOPPER_ETHERNET || !hopper_quotes_payload(ip, family, work->link.len - work->link.at) ||
	    is_secret(work, config))
		return true;
	hopper_shorten_error((void *)ip, family);
	if (rebuild(skb, work, work->link.at + hopper_shortest_error(family), 0, 0))
		return false;
	read_frame(skb, work);
	hopper_parse_plain(&work->head, &work->link, &work->packet);
	return true;
}

/* Whether decrypted pieces may be waiting for others behind us, or soon will. */
HOPPER_INLINE bool guards_pieces(const struct hopper_endpoint *endpoint, const struct hopper_config *config)
{
	return config->is_sealed | endpoint->has_decrypted;
}

HOPPER_INLINE bool keep_ipv4_apart(struct __sk_buff *skb, const u8 *ip, u32 at, bool secret)
{
	u8 marked[2] __attribute__((aligned(2))) = { marked_as(secret, ip[4]), ip[5] };
	u16 old = HOPPER_UNALIGNED(u16, ip + 4), new = HOPPER_UNALIGNED(u16, marked);

	if (old == new || !(hopper_get_be(16, ip + 6) & HOPPER_IPV4_FRAGMENT_BITS))
		return true;
	return !bpf_skb_store_bytes(skb, at + 4, &new, sizeof(new), 0) &&
	       !bpf_l3_csum_replace(skb, at + 10, old, new, sizeof(new));
}

HOPPER_INLINE bool keep_ipv6_apart(struct __sk_buff *skb, u8 next, u32 at, bool secret)
{
	enum { MOST_HEADERS = 8 };
	u8 header[8] __attribute__((aligned(8)));

	HOPPER_KEEP_LOOP
	for (int i = 0; i < MOST_HEADERS; i++) {
		if (!hopper_is_wrapper(next) || next == HOPPER_IP_PROTOCOL)
			return true;
		if (bpf_skb_load_bytes(skb, at, header, sizeof(header)))
			return false;
		if (next == HOPPER_PROTO_FRAGMENT) {
			header[4] = marked_as(secret, header[4]);
			return !bpf_skb_store_bytes(skb, at, header, sizeof(header), BPF_F_RECOMPUTE_CSUM);
		}
		at += next == HOPPER_PROTO_AH ? (header[1] + 2) * 4 : (header[1] + 1) * 8;
		next = header[0];
	}
	return false;
}

/* For an untagged packet that goes on to one of our addresses. False if it might be a fragment that we cannot reach. */
TAKES_CONTEXT int keep_apart(struct __sk_buff *skb, struct work *work, u32 secret)
{
	if (!work)
		return false;
	const u8 *ip = work->head.bytes + (work->link.at & 0x1f);

	if (work->link.type == HOPPER_TYPE_IPV4)
		return keep_ipv4_apart(skb, ip, work->link.at, secret);
	return work->link.type == HOPPER_TYPE_IPV6 ? keep_ipv6_apart(skb, ip[6], work->link.at + 40, secret) :
						     !is_opaque(work);
}

/* The same for what a frame in Ethernet mode has become. */
HOPPER_INLINE bool keep_content_apart(struct __sk_buff *skb, struct work *work, bool secret)
{
	read_frame(skb, work);
	return keep_apart(skb, work, secret);
}

#endif
