// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The module's crypto, lent to BPF. Any privileged BPF program can call these, so they trust no argument. */
#include <linux/module.h>
#include <net/xdp.h>

#include "compat.h"
#include "crypto.h"

#ifdef CONFIG_HOPPER_ACCELERATOR
#include "kfunc.h"

static int hash(u32 suite, const struct hopper_part *parts, u32 count, struct hopper_input *digest)
{
	return hopper_hash(suite, parts, count, digest) ? 0 : -EINVAL;
}

__bpf_kfunc int hopper_xdp_digest(struct xdp_md *context, u32 suite, const struct hopper_span_v1 *span,
				  struct hopper_input *digest)
{
	struct xdp_buff *xdp = (struct xdp_buff *)context;
	struct skb_shared_info *shared = xdp_get_shared_info_from_buff(xdp);
	u32 frags = xdp_buff_has_frags(xdp) ? shared->nr_frags : 0, count = 1;
	size_t size = xdp->data_end - xdp->data, header_at, skip, left;
	struct hopper_part parts[MAX_SKB_FRAGS + 2] HOPPER_UNINITIALIZED;
	u8 *data = xdp->data;

	if (!span || !digest)
		return -EINVAL;
	header_at = READ_ONCE(span->header_at);
	skip = READ_ONCE(span->payload_at);
	left = READ_ONCE(span->payload_len);
	if (header_at + HOPPER_HEADER_LEN > size || left > U16_MAX + 2)
		return -EINVAL;

	parts[0] = (struct hopper_part){ data + header_at, HOPPER_HEADER_LEN };
	for (u32 i = 0;; i++) {
		size_t skipped = min(skip, size), taken = min(left, size - skipped);

		parts[count++] = (struct hopper_part){ data + skipped, taken };
		skip -= skipped;
		left -= taken;
		if (!left)
			return hash(suite, parts, count, digest);
		if (i == frags)
			return -EINVAL;
		data = skb_frag_address(&shared->frags[i]);
		size = skb_frag_size(&shared->frags[i]);
	}
}

__bpf_kfunc int hopper_flat_digest(u32 suite, const void *message, u32 message__sz, struct hopper_input *digest)
{
	const struct hopper_part whole = { message, message__sz };

	return message && digest && message__sz <= SZ_128K ? hash(suite, &whole, 1, digest) : -EINVAL;
}

__bpf_kfunc int hopper_xdp_cbc(u32 suite, const struct hopper_keys *keys, u32 count, const struct hopper_input *input,
			       struct hopper_keys *out)
{
	if (!keys || !input || !out || count > HOPPER_MAX_MACS)
		return -EINVAL;
	return hopper_cbc(suite, keys->bytes, count, input, out->bytes) ? 0 : -EINVAL;
}

/* Without these, their type is missing too, and the endpoint keeps to its own code. */
#ifdef CONFIG_HOPPER_SIPHASH_CHACHA20
__bpf_kfunc int hopper_flat_crypt(const struct hopper_seal_v1 *seal, void *bytes, u32 bytes__sz)
{
	if (!seal || !bytes)
		return -EINVAL;
	hopper_chacha20(seal->key, seal->nonce, 1, bytes, bytes__sz);
	return 0;
}

__bpf_kfunc int hopper_flat_seal(struct hopper_seal_v1 *seal, const void *bytes, u32 bytes__sz)
{
	const struct hopper_part whole = { bytes, bytes__sz };

	/* BLAKE3's state has room for no more. */
	if (!seal || !bytes || bytes__sz > SZ_128K)
		return -EINVAL;
	hopper_seal_parts(seal->key, seal->nonce, seal->to_group, &whole, 1, seal->result);
	return 0;
}
#endif

/* clang-format off */
BTF_KFUNCS_START(hopper_kfuncs)
BTF_ID_FLAGS(func, hopper_xdp_digest)
BTF_ID_FLAGS(func, hopper_xdp_cbc)
BTF_KFUNCS_END(hopper_kfuncs)

BTF_KFUNCS_START(hopper_tc_kfuncs)
BTF_ID_FLAGS(func, hopper_flat_digest)
#ifdef CONFIG_HOPPER_SIPHASH_CHACHA20
BTF_ID_FLAGS(func, hopper_flat_crypt)
BTF_ID_FLAGS(func, hopper_flat_seal)
#endif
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
