// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Starting the Cortex-M3, and messages over QEMU's standard input and output by semihosting. */
#include "harness.h"

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026 };
enum { MODE_READ = 0, MODE_WRITE = 4, STACK_PAINT = 0xa5 };

extern u8 stack_end[], data_start[], data_end[], data_image[], bss_start[];

static u32 input, output;
static u8 outbox[4096];
static size_t queued;

static u32 semihost(u32 operation, const void *arguments)
{
	register u32 r0 asm("r0") = operation;
	register const void *r1 asm("r1") = arguments;

	asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
	return r0;
}

/* QEMU ends when the test's side of the pipe does. */
static void transfer(u32 operation, u32 file, u8 *bytes, size_t len)
{
	while (len) {
		u32 left = semihost(operation, (u32[]){ file, (u32)bytes, len });

		if (left >= len)
			semihost(SYS_EXIT, (void *)APPLICATION_EXIT);
		bytes += len - left;
		len = left;
	}
}

/* Keys pass through here, and a test looks for them in memory. */
static void flush(void)
{
	transfer(SYS_WRITE, output, outbox, queued);
	hopper_wipe(outbox, queued);
	queued = 0;
}

static void queue(const void *bytes, size_t len)
{
	if (queued + len > sizeof(outbox)) {
		flush();
		transfer(SYS_WRITE, output, (u8 *)bytes, len);
	} else if (len) {
		memcpy(outbox + queued, bytes, len);
		queued += len;
	}
}

void tell(enum kind kind, u32 argument, const void *first, size_t first_len, const void *second, size_t second_len)
{
	struct message message = { .kind = kind, .argument = argument, .len = first_len + second_len };

	queue(&message, sizeof(message));
	queue(first, first_len);
	queue(second, second_len);
}

static __attribute__((used)) void start(void)
{
	u8 *in_use;

	asm volatile("mov %0, sp" : "=r"(in_use));
	memset(stack_start, STACK_PAINT, in_use - stack_start - 64);
	memcpy(data_start, data_image, data_end - data_start);
	memset(bss_start, 0, bss_end - bss_start);
	input = semihost(SYS_OPEN, (u32[]){ (u32) ":tt", MODE_READ, 3 });
	output = semihost(SYS_OPEN, (u32[]){ (u32) ":tt", MODE_WRITE, 3 });
	serve();
}

__attribute__((naked, noreturn)) void reset(void)
{
	asm("ldr r0, =stack_end; mov sp, r0; b start");
}

struct message await(void)
{
	struct message message;

	flush();
	transfer(SYS_READ, input, (u8 *)&message, sizeof(message));
	if (message.kind == RESTART)
		reset();
	return message;
}

void take(const struct message *message, void *bytes, size_t room)
{
	size_t kept = message->len < room ? message->len : room;
	u8 surplus;

	transfer(SYS_READ, input, bytes, kept);
	for (; kept < message->len; kept++)
		transfer(SYS_READ, input, &surplus, 1);
}

static __attribute__((used)) void report_fault(const u32 *stacked)
{
	enum { PROGRAM_COUNTER = 6 };

	tell(FAULT, stacked[PROGRAM_COUNTER], NULL, 0, NULL, 0);
	flush();
	semihost(SYS_EXIT, (void *)APPLICATION_EXIT);
}

static __attribute__((naked)) void fault(void)
{
	asm("mov r0, sp; b report_fault");
}

/* The other faults are disabled, and so become hard faults. */
static __attribute__((used, section(".vectors"))) const void *const vectors[] = { stack_end, reset, fault, fault };
