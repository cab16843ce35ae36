/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An ICMP error from outside about a packet that we have tagged. */
#ifndef HOPPER_ENDPOINT_ERRORS_H
#define HOPPER_ENDPOINT_ERRORS_H

#include "judge.h"
#include "seal.h"
#include "stamps.h"

HOPPER_OUTLINE int decrypt_quotation(struct work *work, const struct hopper_config *config)
{
	if (!work || !config)
		return false;
	struct hopper_quotation *quotation = &work->quotation;
	u32 epoch = at_most(hopper_epoch_id(config->epochs[0].number, false) != quotation->packet.epoch, 1);
	u32 macs = at_most(config->epochs[epoch].params.macs, HOPPER_MAX_MACS - HOPPER_SEAL_KEYS);
	const struct hopper_entry *entry;

	if (!hopper_cut_flow(&quotation->packet.keyed, &config->summary.broadcasts))
		return false;
	entry = find_flow(work, config, HOPPER_ENTRY_FLOW, epoch, &quotation->packet.keyed);
	if (!entry)
		return false;
	hopper_chacha20_start(&work->cipher, entry->keys.bytes + macs * HOPPER_KEY_LEN, quotation->nonce, 1);
	memset(&work->one_time_key, 0, sizeof(work->one_time_key));
	hopper_chacha20_block(&work->cipher, &work->one_time_key);
	HOPPER_UNALIGNED(u64, quotation->transport) ^= HOPPER_UNALIGNED(u64, work->one_time_key.bytes);
	end_seal(work);
	return true;
}

/* Puts the error that the sender understands in work->head. Returns the frame's new length, or 0. */
HOPPER_OUTLINE int prepare_quotation(struct work *work, const struct hopper_config *config)
{
	if (!work)
		return 0;
	struct hopper_quotation *quotation = &work->quotation;
	u32 at = work->link.at & 0x1f, len;

	if (!hopper_read_quotation(quotation, &work->head, &work->link) ||
	    (hopper_is_encrypted(&quotation->packet.flow) && !decrypt_quotation(work, config)))
		return 0;
	len = hopper_finish_quotation(quotation);
	HOPPER_UNROLL
	for (u32 done = 0; done < sizeof(quotation->error); done += 16)
		hopper_copy16(work->head.bytes + at + done, quotation->error.bytes + done);
	return at + len;
}

TAKES_CONTEXT int restore_quotation(struct __sk_buff *skb, struct work *work, const struct hopper_config *config)
{
	HOPPER_NONNULL(work && config);
	int len;

	read_frame(skb, work);
	len = prepare_quotation(work, config);
	if (len && hopper_is_encrypted(&work->quotation.packet.flow))
		stamp(skb, config, DECRYPTED);
	return len && rebuild(skb, work, len, 0, 0);
}

#endif
