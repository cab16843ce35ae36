// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/address.h"
#include "hopperctl/show_relay.h"

struct view {
	bool is_attached;
	struct relay_entry *ends; /* the caller frees them */
	u32 count;
	u64 counters[RELAY_VERDICTS];
};

static struct view look(void)
{
	struct relay relay;
	struct view view;

	relay_find(&relay);
	view.is_attached = relay.program;
	view.ends = relay_read_ends(&relay, &view.count);
	relay_read_counters(&relay, view.counters);
	relay_close(&relay);
	return view;
}

void relay_print(const struct hopper_bundle *bundle)
{
	const struct hopper_relay *record = relay_record(bundle->settings);
	struct view view = look();
	u64 dropped = 0;

	printf("relay: %s\n  domain: %s\n  address: %s, port %u\n", bundle->summary.node, bundle->summary.domain,
	       address_text(record->address.family, record->address.bytes), hopper_get_be(16, record->port));
	if (!view.count)
		puts(view.is_attached ? "  no end has dialled yet" : "  not running");
	for (const struct relay_entry *one = view.ends; one < view.ends + view.count; one++)
		printf("  link %u, end %u: %s, port %u, heard %" PRIu64 " s ago, %" PRIu64 " frames from there\n",
		       one->number >> 1, one->number & 1, address_text(one->end.place.family, one->end.place.remote),
		       hopper_get_be(16, one->end.place.port), relay_silence(&one->end), one->end.forwarded);
	for (int verdict = RELAY_FORWARDED + 1; verdict < RELAY_VERDICTS; verdict++)
		dropped += view.counters[verdict];
	printf("\nforwarded: %" PRIu64 "\ndropped: %" PRIu64 "\n", view.counters[RELAY_FORWARDED], dropped);
	for (int verdict = RELAY_FORWARDED + 1; verdict < RELAY_VERDICTS; verdict++)
		if (view.counters[verdict])
			printf("  %s: %" PRIu64 "\n", relay_verdict_names[verdict], view.counters[verdict]);
	free(view.ends);
}

json_t *relay_json(const struct hopper_bundle *bundle)
{
	const struct hopper_relay *record = relay_record(bundle->settings);
	json_t *ends = json_array(), *dropped = json_object();
	struct view view = look();

	for (const struct relay_entry *one = view.ends; one < view.ends + view.count; one++)
		json_array_append_new(ends,
				      json_pack("{si si ss si sI sI}", "link", one->number >> 1, "end", one->number & 1,
						"address", address_text(one->end.place.family, one->end.place.remote),
						"port", (int)hopper_get_be(16, one->end.place.port), "silence",
						(json_int_t)relay_silence(&one->end), "forwarded",
						(json_int_t)one->end.forwarded));
	for (int verdict = RELAY_FORWARDED + 1; verdict < RELAY_VERDICTS; verdict++)
		json_object_set_new(dropped, relay_verdict_names[verdict], json_integer(view.counters[verdict]));
	free(view.ends);
	return json_pack("{so so ss si sb so sI so}", "name", json_text(bundle->summary.node), "domain",
			 json_text(bundle->summary.domain), "address",
			 address_text(record->address.family, record->address.bytes), "port",
			 (int)hopper_get_be(16, record->port), "running", view.is_attached, "ends", ends, "forwarded",
			 (json_int_t)view.counters[RELAY_FORWARDED], "dropped", dropped);
}
