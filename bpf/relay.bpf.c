// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A relay's datapath: what comes from one end of a link goes to its other end, and nowhere else. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_helpers.h>

#include "relay.h"

enum { UDP_LEN = 8, UDP_CHECKSUM_AT = 6, HOP_LIMIT = 64, IPV4_OFFSET_BITS = 0x1fff, MOST_MERGED = 128 };

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, RELAY_MAX_ENDS);
	__type(key, u32);
	__type(value, struct relay_end);
} hopper_ends SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, RELAY_VERDICTS);
	__type(key, u32);
	__type(value, u64);
} hopper_relayed SEC(".maps");

/* hopperd sets it before it loads the program. */
const volatile u32 relay_port;

struct start {
	struct relay_wrapping wrapping;
	u8 first_byte;
};

struct datagram {
	struct relay_place from;
	u8 ip[40];
	u8 udp[UDP_LEN];
	struct start start;
} __attribute__((aligned(8)));

HOPPER_INLINE int count(u32 verdict, u32 frames)
{
	u64 *counter = bpf_map_lookup_elem(&hopper_relayed, &verdict);

	if (counter)
		__sync_fetch_and_add(counter, frames);
	return TC_ACT_SHOT;
}

/* Whether it is UDP to our port. A later fragment has no port, and is left to expire. */
HOPPER_INLINE bool read_headers(struct __sk_buff *skb, struct datagram *datagram, const u8 family)
{
	const u32 ip_len = hopper_ip_header_len(family), len = hopper_address_len(family);
	const u8 *ip = datagram->ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, datagram->ip, ip_len) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN + ip_len, datagram->udp, UDP_LEN))
		return false;
	if (family == HOPPER_IPV4 ?
		    ip[0] != 0x45 || ip[9] != HOPPER_PROTO_UDP || hopper_get_be(16, ip + 6) & IPV4_OFFSET_BITS :
		    ip[6] != HOPPER_PROTO_UDP)
		return false;
	datagram->from.family = family;
	datagram->from.ifindex = skb->ifindex;
	memcpy(datagram->from.remote, ip + ip_len - 2 * len, len);
	memcpy(datagram->from.local, ip + ip_len - len, len);
	memcpy(datagram->from.port, datagram->udp, sizeof(datagram->from.port));
	return hopper_get_be(16, datagram->udp + 2) == relay_port;
}

HOPPER_INLINE bool read_start(struct __sk_buff *skb, u32 at, struct start *start)
{
	u32 type;

	if (bpf_skb_load_bytes(skb, at, start, sizeof(*start)))
		return false;
	type = hopper_get_be(16, start->wrapping.type);
	return hopper_get_be(32, start->wrapping.flags) == RELAY_VXLAN_FLAGS &&
	       (type == ETH_P_MACSEC || type == RELAY_ETHERTYPE);
}

HOPPER_INLINE u32 link_of(const struct start *start)
{
	return hopper_get_be(32, start->wrapping.identifier) >> 8;
}

HOPPER_INLINE bool is_dial(const struct start *start)
{
	return hopper_get_be(16, start->wrapping.type) == RELAY_ETHERTYPE && start->first_byte == RELAY_MARK;
}

/* An offload merges datagrams by their addresses and ports, which all the links of one site share. */
HOPPER_INLINE bool are_all_for(struct __sk_buff *skb, u32 at, u32 link)
{
	struct start start;

	/* Linux 6.1 sees that the loop ends only if its bound is a constant. */
	for (u32 i = 0; i < MOST_MERGED; i++) {
		at += skb->gso_size;
		if (!skb->gso_size || at >= skb->len)
			return true;
		if (!read_start(skb, at, &start) || link_of(&start) != link || is_dial(&start))
			return false;
	}
	return false;
}

HOPPER_INLINE bool is_at(const struct relay_end *end, const struct relay_place *place)
{
	u64 difference = 0;

	if (!end)
		return false;
	HOPPER_UNROLL
	for (u32 i = 0; i < sizeof(*place) / sizeof(u64); i++)
		difference |= ((const u64 *)&end->place)[i] ^ ((const u64 *)place)[i];
	return !difference;
}

/* The hop limit starts again, since the way to the other end is another tunnel. Returns 0, or an error. */
HOPPER_INLINE long readdress(struct __sk_buff *skb, struct datagram *datagram, const struct relay_place *to,
			     const u8 family)
{
	const u32 ip_len = hopper_ip_header_len(family), len = hopper_address_len(family);
	const u32 checksum_at = ETH_HLEN + ip_len + UDP_CHECKSUM_AT, addresses_at = ip_len - 2 * len;
	u32 old_ports = *(u32 *)datagram->udp;
	__be32 addresses[8];
	u32 change;

	memcpy(addresses, to->local, len);
	memcpy((u8 *)addresses + len, to->remote, len);
	change = bpf_csum_diff((__be32 *)(datagram->ip + addresses_at), 2 * len, addresses, 2 * len, 0);
	memcpy(datagram->ip + addresses_at, addresses, 2 * len);
	datagram->ip[family == HOPPER_IPV4 ? 8 : 7] = HOP_LIMIT;
	if (family == HOPPER_IPV4) {
		u32 sum;

		*(u16 *)(datagram->ip + 10) = 0;
		sum = bpf_csum_diff(NULL, 0, (__be32 *)datagram->ip, ip_len, 0);
		sum = (sum & 0xffff) + (sum >> 16);
		*(u16 *)(datagram->ip + 10) = ~(sum + (sum >> 16));
	}
	memcpy(datagram->udp, datagram->udp + 2, sizeof(to->port));
	memcpy(datagram->udp + 2, to->port, sizeof(to->port));
	return bpf_l4_csum_replace(skb, checksum_at, 0, change, BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0) ||
	       bpf_l4_csum_replace(skb, checksum_at, old_ports, *(u32 *)datagram->udp, BPF_F_MARK_MANGLED_0 | 4) ||
	       bpf_skb_store_bytes(skb, ETH_HLEN, datagram->ip, ip_len, 0) ||
	       bpf_skb_store_bytes(skb, ETH_HLEN + ip_len, datagram->udp, sizeof(old_ports), 0);
}

HOPPER_INLINE int relay(struct __sk_buff *skb, const u8 family)
{
	const u32 wrapping_at = ETH_HLEN + hopper_ip_header_len(family) + UDP_LEN;
	struct relay_place to __attribute__((aligned(8)));
	struct relay_end *sender, *receiver;
	struct datagram datagram = {};
	u32 number, frames, mtu = 0;

	if (!read_headers(skb, &datagram, family))
		return TC_ACT_UNSPEC;
	frames = skb->gso_size ? (skb->len - wrapping_at + skb->gso_size - 1) / skb->gso_size : 1;
	if (family == HOPPER_IPV4 && hopper_get_be(16, datagram.ip + 6) & HOPPER_IPV4_FRAGMENT_BITS)
		return count(RELAY_TOO_BIG, frames);
	if (!read_start(skb, wrapping_at, &datagram.start))
		return count(RELAY_MALFORMED, frames);

	number = relay_end_number(link_of(&datagram.start), 0);
	sender = bpf_map_lookup_elem(&hopper_ends, &number);
	if (!is_at(sender, &datagram.from)) {
		number ^= 1;
		sender = bpf_map_lookup_elem(&hopper_ends, &number);
		if (!is_at(sender, &datagram.from))
			sender = NULL;
	}
	if (sender)
		sender->heard_at = bpf_ktime_get_boot_ns();
	if (is_dial(&datagram.start))
		return TC_ACT_UNSPEC;
	if (!sender)
		return count(RELAY_UNKNOWN_SENDER, frames);
	if (!are_all_for(skb, wrapping_at, number >> 1))
		return count(RELAY_MERGED, frames);

	number ^= 1;
	receiver = bpf_map_lookup_elem(&hopper_ends, &number);
	if (!receiver)
		return count(RELAY_NO_PEER, frames);
	to = receiver->place;
	if (to.family != family)
		return count(RELAY_NO_PEER, frames);
	if (bpf_check_mtu(skb, to.ifindex, &mtu, 0, 0))
		return count(mtu ? RELAY_TOO_BIG : RELAY_NO_PEER, frames);
	if (skb->gso_size && wrapping_at - ETH_HLEN + skb->gso_size > mtu)
		return count(RELAY_TOO_BIG, frames);
	if (readdress(skb, &datagram, &to, family))
		return count(RELAY_MALFORMED, frames);
	__sync_fetch_and_add(&sender->forwarded, frames);
	count(RELAY_FORWARDED, frames);
	return bpf_redirect_neigh(to.ifindex, NULL, 0, 0);
}

SEC("tc")
int hopper_relay(struct __sk_buff *skb)
{
	/* Such frames come again, on the VLAN or macvlan device that they are for. */
	if (skb->vlan_present || skb->pkt_type != PACKET_HOST)
		return TC_ACT_UNSPEC;
	if (skb->protocol == __builtin_bswap16(ETH_P_IP))
		return relay(skb, HOPPER_IPV4);
	return skb->protocol == __builtin_bswap16(ETH_P_IPV6) ? relay(skb, HOPPER_IPV6) : TC_ACT_UNSPEC;
}

char hopper_license[] SEC("license") = "Dual MIT/GPL";
