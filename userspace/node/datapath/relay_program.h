/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A relay's program and maps in the kernel, where they outlive hopperd. */
#ifndef HOPPER_RELAY_PROGRAM_H
#define HOPPER_RELAY_PROGRAM_H

#include "relay.h"
#include "base/state.h"

/* Descriptors, with 0 for none. */
struct relay {
	int program;
	int ends;
	int counters;
};

struct relay_entry {
	u32 number; /* relay_end_number() */
	struct relay_end end;
};

/* The file with the latest generation of each end. */
extern const struct record_kind relay_floors_kind;
extern const char *const relay_verdict_names[RELAY_VERDICTS];

/* Null unless these are a relay's settings. */
static inline const struct hopper_relay *relay_record(struct hopper_records settings)
{
	return (const void *)hopper_records_next(&settings, HOPPER_RECORD_RELAY);
}

/* Opens what is attached, if anything is. It needs CAP_SYS_ADMIN. */
void relay_find(struct relay *relay);
/* Loads this release's program, over the maps of the one that is attached. */
int relay_load(struct relay *relay, u16 port);
/* Puts the program on each interface that lacks it. */
int relay_attach(const struct relay *relay);
/* Takes any relay's program off every interface. */
void relay_detach(void);
/* Does so if the stored bundle is a relay's and `next` has not its secret, so that no place outlives that. */
void relay_give_way(const struct store *store, const struct hopper_bundle *next);
void relay_close(struct relay *relay);

/* In the order of their numbers. The caller frees them. */
struct relay_entry *relay_read_ends(const struct relay *relay, u32 *count);
/* The seconds since anything came from it. */
u64 relay_silence(const struct relay_end *end);
void relay_read_counters(const struct relay *relay, u64 counters[RELAY_VERDICTS]);
/* For the verdicts that are hopperd's. */
void relay_count(const struct relay *relay, enum relay_verdict verdict);

#endif
