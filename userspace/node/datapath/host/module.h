/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopper.ko, over generic netlink. */
#ifndef HOPPER_MODULE_H
#define HOPPER_MODULE_H

#include "drops.h"
#include "netlink.h"
#include "base/store.h"

struct lease {
	u64 start;
	u64 end;
	u16 instance;
};

struct module {
	struct mnl_socket *socket; /* null where the module is not loaded */
	u16 family;
	bool by_bpf; /* the BPF endpoint stands in for the module, and the rest is about that */

	/* The rest is what it held when it was opened. */
	bool has_keys;
	struct hopper_summary summary;
	struct hopper_address addresses[HOPPER_MAX_ADDRESSES];
	u16 instance;
	u64 lease_end;
	u64 highest_sequence;
	u64 counters[HOPPER_VERDICT_COUNT];
	u64 would_drop[HOPPER_VERDICT_COUNT];
	u32 bypass_seconds;
	u32 encrypted_flows;
	struct hopper_abilities abilities;
	struct hopper_drops drops;
	char drivers[HOPPER_NAME_SIZE];
};

/* Its absence is no error. Unless it is `needed`, the kernel is not asked to load it. */
int module_open(struct module *module, bool needed);
void module_close(struct module *module);
/* `lease` is null to keep the one in force. */
int module_load(struct module *module, const struct buffer *bundle, const struct lease *lease,
		const struct buffer *heads, bool force);
int module_get_heads(struct module *module, struct buffer *heads);
/* 0 ends it. */
int module_bypass(struct module *module, u32 seconds);
int module_unload(struct module *module);

#endif
