// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* TCP learns its segment size from SYNs, so full segments fit the domain's MTU with no help from ICMP. */
#include <net/tcp.h>

#include "datapath.h"

static u32 largest_mss(const struct hopper_context *context, u32 mtu)
{
	u32 tag_len = 0;

	hopper_for_each_epoch(epoch, context->keyring)
		tag_len = max_t(u32, tag_len, epoch->summary->params.tag_len);
	return max_t(u32, mtu, HOPPER_MIN_MTU) - hopper_ip_header_len(context->family) - HOPPER_HEADER_LEN - tag_len -
	       sizeof(struct tcphdr);
}

void hopper_clamp_mss(const struct hopper_context *context, struct tcphdr *tcp, u32 mtu)
{
	u8 *bytes = (u8 *)tcp;
	u32 end = tcp->doff * 4, at = sizeof(*tcp);

	while (tcp->syn && at + TCPOLEN_MSS <= end && bytes[at] != TCPOPT_EOL) {
		if (bytes[at] == TCPOPT_MSS && bytes[at + 1] == TCPOLEN_MSS) {
			u16 offered = hopper_get_be(16, bytes + at + 2);
			u16 clamped = min_t(u32, offered, largest_mss(context, mtu));

			hopper_put_be(16, bytes + at + 2, clamped);
			/* At an odd offset the two bytes count in the checksum the other way round. */
			csum_replace2(&tcp->check, htons(at % 2 ? swab16(offered) : offered),
				      htons(at % 2 ? swab16(clamped) : clamped));
			return;
		}
		at += bytes[at] == TCPOPT_NOP ? 1 : max_t(u8, bytes[at + 1], 2);
	}
}
