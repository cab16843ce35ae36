/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * AES-128 CBC of one short input under many keys. The crypto API would expand each key both ways into memory and enter
 * the FPU for each block. Here a key is expanded in registers beside its first block, and the CPU overlaps one key
 * with the next. The benchmark builds this file for user space too.
 */
#ifdef __KERNEL__
#include <linux/linkage.h>
#else
#define SYM_FUNC_START(name) .globl name; name:
#define SYM_FUNC_END(name)
#define RET ret
.section .note.GNU-stack, "", @progbits
#endif

#define KEYS %rdi
#define COUNT %esi
#define INPUT %rdx
#define LEN %ecx
#define OUT %r8
#define STATE %xmm11
#define WORD %xmm12
#define SHIFTED %xmm13
#define SPREAD %xmm14
#define SECOND %xmm15

.section .rodata
.balign 16
/* Puts the key's last word, rotated, in every column. ShiftRows then changes nothing, so AESENCLAST is SubWord. */
.Lspread:
	.fill 4, 4, 0x0c0f0e0d
.Lconstants:
.irp constant, 0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36
	.fill 4, 4, \constant
.endr

/* Makes round key \this from \last, and applies it. */
.macro round last, this, apply=aesenc
	movdqa %xmm\last, WORD
	pshufb SPREAD, WORD
	aesenclast .Lconstants + 16 * \last(%rip), WORD
	movdqa %xmm\last, %xmm\this
	pslldq $4, %xmm\this
	pxor %xmm\last, %xmm\this
	movdqa %xmm\this, SHIFTED
	pslldq $8, SHIFTED
	pxor SHIFTED, %xmm\this
	pxor WORD, %xmm\this
	\apply %xmm\this, STATE
.endm

.text
SYM_FUNC_START(hopper_aesni_cbc)
	test COUNT, COUNT
	jz .Ldone
	movdqa .Lspread(%rip), SPREAD
	movdqu 16(INPUT), SECOND
.Lkey:
	movdqu (KEYS), %xmm0
	movdqu (INPUT), STATE
	pxor %xmm0, STATE
	round 0, 1
	round 1, 2
	round 2, 3
	round 3, 4
	round 4, 5
	round 5, 6
	round 6, 7
	round 7, 8
	round 8, 9
	round 9, 10, aesenclast
	cmp $16, LEN
	jbe .Lstore
	pxor SECOND, %xmm0
	pxor %xmm0, STATE
.irp key, 1, 2, 3, 4, 5, 6, 7, 8, 9
	aesenc %xmm\key, STATE
.endr
	aesenclast %xmm10, STATE
.Lstore:
	movdqu STATE, (OUT)
	add $16, KEYS
	add $16, OUT
	dec COUNT
	jnz .Lkey
.Ldone:
	RET
SYM_FUNC_END(hopper_aesni_cbc)
