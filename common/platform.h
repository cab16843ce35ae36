/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The little that common/ needs from its surroundings: the kernel, BPF, user space or firmware. */
#ifndef HOPPER_PLATFORM_H
#define HOPPER_PLATFORM_H

#include "hopper_config.h"

#ifdef __KERNEL__
#include <linux/string.h>
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
#endif

#ifdef __bpf__
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#elif !defined(__KERNEL__)
#include <string.h>
#endif

#define HOPPER_ALWAYS_INLINE static inline __attribute__((always_inline))

/* Firmware is built for size, and leaves inlining and unrolling to the compiler. */
#ifdef __OPTIMIZE_SIZE__
#define HOPPER_INLINE static inline
#else
#define HOPPER_INLINE HOPPER_ALWAYS_INLINE
#endif

/* For large buffers that are written before they are read, which a kernel's build would otherwise clear each time. */
#if __has_attribute(__uninitialized__)
#define HOPPER_UNINITIALIZED __attribute__((__uninitialized__))
#else
#define HOPPER_UNINITIALIZED
#endif

#ifdef __bpf__
/* The verifier checks a global function once, not at each call, and assumes that its pointers may be null. */
#define HOPPER_OUTLINE __attribute__((noinline))
#define HOPPER_NONNULL(pointer)    \
	do {                       \
		if (!(pointer))    \
			return -1; \
	} while (0)
#define HOPPER_UNROLL _Pragma("unroll")
#define HOPPER_KEEP_LOOP _Pragma("nounroll")
#else
#define HOPPER_OUTLINE static inline
#define HOPPER_NONNULL(pointer) ((void)0)
#ifdef __OPTIMIZE_SIZE__
#define HOPPER_UNROLL
#else
#define HOPPER_UNROLL _Pragma("GCC unroll 32")
#endif
#define HOPPER_KEEP_LOOP
#endif

/* Whether a Kconfig option is on, as a constant: an option that is off is undefined, and stringifies to its name. */
#define HOPPER_STRING(text) #text
#define HOPPER_EXPANDED(macro) HOPPER_STRING(macro)
#define HOPPER_HAS(option) (sizeof(HOPPER_EXPANDED(CONFIG_HOPPER_##option)) == sizeof("1"))

/*
 * Unaligned access in the machine's byte order. Clang would split the portable form into single bytes for BPF, though
 * the verifier allows it whole on every CPU that we run on.
 */
#ifdef __bpf__
#define HOPPER_UNALIGNED(type, pointer) (*(type *)(pointer))
#else
#define HOPPER_UNALIGNED(type, pointer) \
	(((struct __attribute__((packed, may_alias)) { type value; } *)(pointer))->value)
#endif

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define HOPPER_BIG(bits, value) __builtin_bswap##bits(value)
#define HOPPER_LITTLE(bits, value) (value)
#else
#define HOPPER_BIG(bits, value) (value)
#define HOPPER_LITTLE(bits, value) __builtin_bswap##bits(value)
#endif

#define hopper_get_be(bits, pointer) ((u##bits)HOPPER_BIG(bits, HOPPER_UNALIGNED(u##bits, pointer)))
#define hopper_get_le(bits, pointer) ((u##bits)HOPPER_LITTLE(bits, HOPPER_UNALIGNED(u##bits, pointer)))
#define hopper_put_be(bits, pointer, value) (HOPPER_UNALIGNED(u##bits, pointer) = HOPPER_BIG(bits, value))
#define hopper_put_le(bits, pointer, value) (HOPPER_UNALIGNED(u##bits, pointer) = HOPPER_LITTLE(bits, value))

HOPPER_INLINE void hopper_copy16(u8 *to, const u8 *from)
{
	HOPPER_UNALIGNED(u64, to) = HOPPER_UNALIGNED(u64, from);
	HOPPER_UNALIGNED(u64, to + 8) = HOPPER_UNALIGNED(u64, from + 8);
}

HOPPER_INLINE size_t hopper_lesser(size_t a, size_t b)
{
	return a < b ? a : b;
}

HOPPER_INLINE u32 hopper_ror32(u32 word, unsigned int bits)
{
	return word >> bits | word << (32 - bits);
}

/* For keys on the stack. BPF's is overwritten by the next packet, and is left to that. */
HOPPER_INLINE void hopper_wipe(void *secret, size_t len)
{
#ifndef __bpf__
	memset(secret, 0, len);
#endif
	asm volatile("" : : "r"(secret), "X"(len) : "memory");
}

#endif
