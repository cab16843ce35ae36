// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What ICMP errors quote: as little as may be of a secret, and the packet that was sent in place of a tagged one. */
#include "datapath.h"
#include "message.h"
#include "quotation.h"

/* False when memory is short. */
static bool replace(struct sk_buff *skb, const struct hopper_error *error, u32 len)
{
	if (skb_ensure_writable(skb, len) || pskb_trim(skb, len))
		return false;
	memcpy(skb->data, error, len);
	skb->ip_summed = CHECKSUM_NONE;
	return true;
}

bool hopper_hide_quotation(const struct hopper_context *context, struct sk_buff *skb)
{
	u32 len = hopper_shortest_error(context->family);
	struct hopper_error error;

	if (skb_copy_bits(skb, 0, &error, len) || !hopper_quotes_payload(error.bytes, context->family, skb->len))
		return true;
	hopper_shorten_error(&error, context->family);
	return replace(skb, &error, len);
}

static bool decrypt(const struct hopper_context *context, struct hopper_quotation *quotation)
{
	const struct hopper_epoch *epoch = hopper_keyring_epoch(context->keyring, quotation->packet.epoch);
	const struct hopper_entry *entry = NULL;

	if (epoch && hopper_cut_flow(&quotation->packet.keyed, &context->keyring->summary.broadcasts))
		entry = hopper_index_find(&epoch->flows, &quotation->packet.keyed);
	if (!entry || !HOPPER_HAS(SIPHASH_CHACHA20))
		return false;
	WRITE_ONCE(context->node->has_decrypted, true);
	hopper_chacha20(entry->record + sizeof(struct hopper_flow) + epoch->summary->params.macs * HOPPER_KEY_LEN,
			quotation->nonce, 1, quotation->transport, sizeof(quotation->transport));
	return true;
}

/* handler.c takes the errors about a packet's size, after which we cut smaller pieces and no socket need know. */
noinline void hopper_restore_quotation(const struct hopper_context *context, struct sk_buff *skb,
				       struct hopper_view *view)
{
	struct hopper_quotation quotation;

	hopper_read_view(context, skb, false, view);
	if (!hopper_read_quotation(&quotation, &view->head, &view->link) || quotation.is_too_big ||
	    (hopper_is_encrypted(&quotation.packet.flow) && !decrypt(context, &quotation)))
		return;
	replace(skb, &quotation.error, hopper_finish_quotation(&quotation));
}
