/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What hopper.ko lends to the BPF objects. */
#ifndef HOPPER_KFUNC_H
#define HOPPER_KFUNC_H

#include "tag.h"

/*
 * The bytes of a frame that the digest covers. The XDP object takes this type's presence in the kernel as the sign
 * that the kfuncs are there, so its name must change whenever they do.
 */
struct hopper_span_v1 {
	u32 header_at;
	u32 payload_at;
	u32 payload_len;
};

/* One packet's seal. The endpoint takes this type's presence as the sign that the two kfuncs which take it are there.
 */
struct hopper_seal_v1 {
	u8 key[HOPPER_SEAL_KEYS * HOPPER_KEY_LEN];
	u8 result[HOPPER_TAG_SEAL_LEN];
	u8 nonce[12];
	u32 to_group;
} __attribute__((aligned(8)));

#if defined(__bpf__) && !defined(HOPPER_KFUNC)
#define HOPPER_KFUNC __attribute__((section(".ksyms"), weak))
#elif !defined(HOPPER_KFUNC)
#define HOPPER_KFUNC
#endif

struct xdp_md;

/* Each returns 0, or a negative errno for arguments out of range. */
int hopper_xdp_digest(struct xdp_md *context, u32 suite, const struct hopper_span_v1 *span,
		      struct hopper_input *digest) HOPPER_KFUNC;
/* `message` is our header and then the payload. */
int hopper_flat_digest(u32 suite, const void *message, u32 message__sz, struct hopper_input *digest) HOPPER_KFUNC;
int hopper_xdp_cbc(u32 suite, const struct hopper_keys *keys, u32 count, const struct hopper_input *input,
		   struct hopper_keys *out) HOPPER_KFUNC;
/* Encrypts or decrypts. */
int hopper_flat_crypt(const struct hopper_seal_v1 *seal, void *bytes, u32 bytes__sz) HOPPER_KFUNC;
/* `bytes` is all that the seal covers, with its padding and lengths. */
int hopper_flat_seal(struct hopper_seal_v1 *seal, const void *bytes, u32 bytes__sz) HOPPER_KFUNC;

#endif
