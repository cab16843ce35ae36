/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The messages between the Cortex-M and tests/support/cortex_m.py, which reads their names from here. */
#ifndef HARNESS_H
#define HARNESS_H

#include "platform.h"

enum kind {
	/* Commands. RESTART may also stand in for an answer, which is a power cut. */
	RESTART,
	RESTORE,
	TAKE_FILE,
	TAKE_UPDATE,
	FORGET,
	RECEIVE,
	SEND,
	TAKE_ALARMS,
	TURN_CONTROL,
	DERIVE,
	MAKE_TAG,
	SHORTEN_LEASE,
	TELL_ABILITIES,
	TELL_ROOM,
	STORE_WINDOWS,
	DUMP_MEMORY,
	/* Questions to the board, and its answer. */
	AES_CBC,
	SHA256,
	RANDOM,
	READ_SETTING,
	WRITE_SETTING,
	ANSWER,
	/* These need no answer. DONE ends a command. */
	TRANSMIT,
	LOOP_BACK,
	JOIN_ARRIVES,
	RESULT,
	DONE,
	FAULT,
};

/* `len` bytes follow it. */
struct message {
	u32 kind;
	u32 argument;
	u32 len;
	u32 zero;
	u64 uptime; /* from the board only */
};

extern u8 stack_start[], bss_end[];

/* Queues a message in two parts. It leaves when the harness next waits. */
void tell(enum kind kind, u32 argument, const void *first, size_t first_len, const void *second, size_t second_len);
struct message await(void);
/* Reads all of a message's bytes, and keeps those that fit. */
void take(const struct message *message, void *bytes, size_t room);

__attribute__((noreturn)) void serve(void);

#endif
