// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>

#include "base/state.h"
#include "datapath/bpf/totals.h"
#include "datapath/host/bpf_backend.h"
#include "datapath/host/endpoint_keys.h"
#include "datapath/host/endpoint_maps.h"
#include "datapath/host/ports.h"

#define MILLISECOND 1000000ull

bool bpf_backend_preferred;

bool bpf_backend_open(struct module *module)
{
	const struct hopper_config *config;
	u64 now = boot_time(), until;

	endpoint_find();
	config = endpoint_config();
	if (!config)
		return false;
	module->by_bpf = module->has_keys = true;
	module->summary = config->summary;
	module->encrypted_flows = config->encrypted_flows;
	memcpy(module->addresses, config->addresses, sizeof(module->addresses));
	snprintf(module->drivers, sizeof(module->drivers), endpoint.tuned ? "tuned" : "portable");
	totals_add(endpoint.maps[MAP_COUNTERS], module->counters, module->would_drop);
	module->instance = config->instance;
	module->lease_end = config->lease_end;
	/* No flow has used more numbers than all of them together. */
	module->highest_sequence =
		config->lease_start + module->counters[HOPPER_SENT] + module->counters[HOPPER_NO_ROOM];
	until = endpoint.state->bypass_until / MILLISECOND;
	module->bypass_seconds = until > now ? (until - now + 999) / 1000 : 0;
	return true;
}

int bpf_backend_load(const struct buffer *file, const struct lease *lease, const struct buffer *heads)
{
	struct hopper_bundle bundle;
	const char *error = hopper_bundle_parse(&bundle, file->bytes, file->len);
	bool first = !endpoint_config();

	if (error)
		return fail("%s", error);
	if (endpoint_load_object() || endpoint_keys_replace(&bundle, lease, heads))
		return -1;
	/* A port may yet appear, so the keys are in force whatever this says. */
	ports_sync(bundle.settings, true);
	if (first)
		warnx("%s BPF, with %s crypto",
		      bundle.summary.is_delegate ? "serving as a delegate in" :
		      bpf_backend_preferred	 ? "tagging in" :
						   "the hopper module is not available: tagging in",
		      endpoint.tuned ? "tuned" : "portable");
	return 0;
}

int bpf_backend_bypass(u32 seconds)
{
	endpoint.state->bypass_until = seconds ? (boot_time() + seconds * 1000ull) * MILLISECOND : 0;
	return 0;
}

int bpf_backend_unload(void)
{
	ports_release_all();
	endpoint_keys_remove();
	endpoint.state->bypass_until = 0;
	return 0;
}
