/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "requests.h"
#include "board.h"

struct tuple {
	u8 local[16];
	u8 remote[16];
	u16 local_port;
	u16 remote_port;
	u8 family;
	u8 protocol;
	bool to_group;
	u8 zero;
};

struct request {
	struct tuple tuple;
	u64 ends; /* in milliseconds */
};

enum { UDP_LIFE = 120 * 1000, TCP_LIFE = 24 * 3600 * 1000 };

static struct request requests[CONFIG_HOPPER_REQUESTS];

/* The lowest gives way first: a free place, then the same protocol, so that UDP cannot end an idle
 * connection. */
static u64 claim(const struct request *request, u8 protocol, u64 now)
{
	if (request->ends <= now) {
		return 0;
	}
	return request->ends | (u64)(request->tuple.protocol != protocol) << 63;
}

void hopper_note_request(const struct hopper_packet *sent, bool to_group)
{
	const struct hopper_flow *flow = &sent->flow;
	struct tuple tuple = { .local_port = sent->source_port,
			       .remote_port = sent->destination_port,
			       .family = flow->family,
			       .protocol = flow->protocol,
			       .to_group = to_group };
	struct request *chosen = requests;
	u64 now = hopper_uptime();

	hopper_copy16(tuple.local, flow->sender);
	hopper_copy16(tuple.remote, flow->receiver);
	for (struct request *one = requests; one < requests + CONFIG_HOPPER_REQUESTS; one++) {
		if (!memcmp(&one->tuple, &tuple, sizeof(tuple))) {
			chosen = one;
			break;
		}
		if (claim(one, flow->protocol, now) < claim(chosen, flow->protocol, now)) {
			chosen = one;
		}
	}
	chosen->tuple = tuple;
	chosen->ends = now + 1 + (flow->protocol == HOPPER_PROTO_TCP ? TCP_LIFE : UDP_LIFE);
}

bool hopper_was_requested(const struct hopper_packet *reply)
{
	const struct hopper_flow *flow = &reply->flow;

	for (const struct request *one = requests; one < requests + CONFIG_HOPPER_REQUESTS; one++) {
		const struct tuple *tuple = &one->tuple;

		if (tuple->local_port == reply->destination_port && tuple->family == flow->family &&
		    tuple->protocol == flow->protocol &&
		    !memcmp(tuple->local, flow->receiver, 16) &&
		    (flow->flags & HOPPER_ANY_PORT || tuple->remote_port == reply->source_port) &&
		    (tuple->to_group || !memcmp(tuple->remote, flow->sender, 16)) &&
		    one->ends > hopper_uptime()) {
			return true;
		}
	}
	return false;
}
