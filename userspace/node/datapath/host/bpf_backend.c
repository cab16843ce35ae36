// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The BPF endpoint, for delegates and for hosts without the module. */
#include <stdio.h>

#include "base/state.h"
#include "datapath/bpf/totals.h"
#include "datapath/host/endpoint_keys.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/endpoint_meter.h"
#include "datapath/host/ports.h"

#define MILLISECOND 1000000ull
#define UNUSED __attribute__((unused))

bool bpf_backend_preferred;

static int endpoint_open(struct host *host, bool needed UNUSED)
{
	const struct hopper_config *config;
	u64 now = boot_time(), until;

	endpoint_find();
	config = endpoint_config();
	if (!config)
		return 0;
	host->backend = &bpf_backend;
	host->has_keys = true;
	host->abilities = HOPPER_OUR_ABILITIES;
	host->drops_map = endpoint.maps[MAP_SAMPLES];
	host->ports = endpoint.state->ports;
	host->summary = config->summary;
	host->encrypted_flows = config->encrypted_flows;
	memcpy(host->addresses, config->addresses, sizeof(host->addresses));
	snprintf(host->drivers, sizeof(host->drivers), endpoint.tuned ? "tuned" : "portable");
	totals_add(endpoint.maps[MAP_COUNTERS], host->counters, host->would_drop);
	host->instance = config->instance;
	host->lease_end = config->lease_end;
	/* No flow has used more numbers than all of them together. */
	host->highest_sequence = config->lease_start + host->counters[HOPPER_SENT] + host->counters[HOPPER_NO_ROOM];
	until = endpoint.state->bypass_until / MILLISECOND;
	host->bypass_seconds = until > now ? (until - now + 999) / 1000 : 0;
	return 0;
}

static int endpoint_load(struct host *host UNUSED, const struct buffer *file, const struct lease *lease,
			 const struct buffer *heads, bool force UNUSED)
{
	struct hopper_bundle bundle;
	const char *error = hopper_bundle_parse(&bundle, file->bytes, file->len);
	bool first = !endpoint_config();

	if (error)
		return fail("%s", error);
	if (endpoint_load_object() || endpoint_keys_replace(&bundle, lease, heads))
		return -1;
	/* The keys are in force whatever this says. A survey tells what is still open. */
	ports_sync(bundle.settings, true);
	if (first)
		warnx("%s BPF, with %s crypto",
		      bundle.summary.is_delegate ? "serving as a delegate in" :
		      bpf_backend_preferred	 ? "tagging in" :
						   "the hopper module is not available: tagging in",
		      endpoint.tuned ? "tuned" : "portable");
	return 0;
}

static int endpoint_get_heads(struct host *host UNUSED, struct buffer *heads)
{
	return endpoint_keys_heads(heads);
}

static int endpoint_get_counters(struct host *host UNUSED, struct hopper_meter *meter, struct buffer *counters)
{
	return endpoint_meter_read(meter, counters);
}

static int endpoint_bypass(struct host *host UNUSED, u32 seconds)
{
	endpoint.state->bypass_until = seconds ? (boot_time() + seconds * 1000ull) * MILLISECOND : 0;
	return 0;
}

static int endpoint_unload(struct host *host UNUSED)
{
	ports_release_all();
	endpoint_keys_remove();
	endpoint.state->bypass_until = 0;
	return 0;
}

const struct host_backend bpf_backend = {
	.name = "bpf",
	.crypto_label = "crypto",
	.open = endpoint_open,
	.load = endpoint_load,
	.get_heads = endpoint_get_heads,
	.get_counters = endpoint_get_counters,
	.bypass = endpoint_bypass,
	.unload = endpoint_unload,
};
