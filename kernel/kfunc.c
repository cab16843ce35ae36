// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The module's crypto, lent to BPF. Any privileged BPF program can call these, so they trust no argument. */
#include <linux/module.h>
#include <net/xdp.h>

#include "compat.h"
#include "crypto.h"

#ifdef CONFIG_HOPPER_ACCELERATOR
#include "kfunc.h"

__bpf_kfunc int hopper_xdp_digest(struct xdp_md *context, u32 suite, const struct hopper_span_v1 *span,
				  struct hopper_input *digest)
{
	struct xdp_buff *xdp = (struct xdp_buff *)context;
	struct skb_shared_info *shared = xdp_get_shared_info_from_buff(xdp);
	u32 frags = xdp_buff_has_frags(xdp) ? shared->nr_frags : 0, count = 0;
	size_t size = xdp->data_end - xdp->data, header_at, skip, left;
	struct kvec pieces[MAX_SKB_FRAGS + 1] __uninitialized;
	u8 *data = xdp->data;

	if (!span || !digest)
		return -EINVAL;
	header_at = READ_ONCE(span->header_at);
	skip = READ_ONCE(span->payload_at);
	left = READ_ONCE(span->payload_len);
	if (header_at + HOPPER_HEADER_LEN > size || left > U16_MAX + 2)
		return -EINVAL;

	for (u32 i = 0;; i++) {
		size_t skipped = min(skip, size), taken = min(left, size - skipped);

		pieces[count++] = (struct kvec){ data + skipped, taken };
		skip -= skipped;
		left -= taken;
		if (!left)
			return hopper_digest(suite, xdp->data + header_at, pieces, count, digest);
		if (i == frags)
			return -EINVAL;
		data = skb_frag_address(&shared->frags[i]);
		size = skb_frag_size(&shared->frags[i]);
	}
}

__bpf_kfunc int hopper_flat_digest(u32 suite, const void *message, u32 message__sz, struct hopper_input *digest)
{
	const struct kvec payload = { (void *)message + HOPPER_HEADER_LEN, message__sz - HOPPER_HEADER_LEN };

	if (!message || !digest || message__sz < HOPPER_HEADER_LEN)
		return -EINVAL;
	return hopper_digest(suite, message, &payload, 1, digest);
}

__bpf_kfunc int hopper_xdp_cbc(u32 suite, const struct hopper_keys *keys, u32 count, const struct hopper_input *input,
			       struct hopper_keys *out)
{
	if (!keys || !input || !out || count > HOPPER_MAX_MACS)
		return -EINVAL;
	hopper_cbc(suite, keys->bytes, count, input, out->bytes);
	return 0;
}

/* clang-format off */
BTF_KFUNCS_START(hopper_kfuncs)
BTF_ID_FLAGS(func, hopper_xdp_digest)
BTF_ID_FLAGS(func, hopper_xdp_cbc)
BTF_KFUNCS_END(hopper_kfuncs)

BTF_KFUNCS_START(hopper_tc_kfuncs)
BTF_ID_FLAGS(func, hopper_flat_digest)
BTF_ID_FLAGS(func, hopper_xdp_cbc)
BTF_KFUNCS_END(hopper_tc_kfuncs)

static const struct btf_kfunc_id_set kfunc_set = { .owner = THIS_MODULE, .set = &hopper_kfuncs };
static const struct btf_kfunc_id_set tc_kfunc_set = { .owner = THIS_MODULE, .set = &hopper_tc_kfuncs };
/* clang-format on */
#endif

int __init hopper_kfunc_init(void)
{
#ifdef CONFIG_HOPPER_ACCELERATOR
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_XDP, &kfunc_set) ?:
		       register_btf_kfunc_id_set(BPF_PROG_TYPE_SCHED_CLS, &tc_kfunc_set);
#else
	return 0;
#endif
}
