/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
MEMORY
{
	FLASH (rx) : ORIGIN = 0, LENGTH = 256K
	RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(reset)

SECTIONS
{
	.text : { KEEP(*(.vectors)) *(.text* .rodata*) } > FLASH
	.ARM.exidx : { *(.ARM.exidx*) } > FLASH
	.stack (NOLOAD) : { stack_start = .; . += 8K; stack_end = .; } > RAM
	.data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
	.bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
	data_image = LOADADDR(.data);
}
