/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What tags and checks a host's packets: hopper.ko, or else the BPF endpoint. */
#ifndef HOPPER_BACKEND_H
#define HOPPER_BACKEND_H

#include "drops.h"
#include "meter.h"
#include "netlink.h"
#include "base/store.h"

struct lease {
	u64 start;
	u64 end;
	u16 instance;
};

struct host {
	const struct host_backend *backend;
	struct mnl_socket *socket; /* null where the module is not loaded */
	u16 family;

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
	struct hopper_drops drops; /* the module's samples */
	int drops_map; /* the endpoint's, or 0 */
	const struct hopper_port *ports; /* the endpoint's, or null; both last until it is loaded anew */
	char drivers[HOPPER_NAME_SIZE];
};

struct host_backend {
	const char *name;
	const char *crypto_label;
	/* Takes `host` if it has keys. Its absence is no error, and it is not brought in unless it is `needed`. */
	int (*open)(struct host *host, bool needed);
	/* `lease` is null to keep the one in force. */
	int (*load)(struct host *host, const struct buffer *bundle, const struct lease *lease,
		    const struct buffer *heads, bool force);
	int (*get_heads)(struct host *host, struct buffer *heads);
	/* Appends each struct hopper_counter, perhaps in parts. One that counts nothing leaves `meter` alone. */
	int (*get_counters)(struct host *host, struct hopper_meter *meter, struct buffer *counters);
	/* 0 ends it. */
	int (*bypass)(struct host *host, u32 seconds);
	int (*unload)(struct host *host);
};

extern const struct host_backend module_backend, bpf_backend;
/* Use BPF even where the module could be had. */
extern bool bpf_backend_preferred;

#endif
