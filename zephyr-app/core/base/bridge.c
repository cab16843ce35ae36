/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "bridge.h"

/* A forgotten station only gets its frames on both ports. */
enum { STATIONS = HOPPER_PORTS > 1 ? 16 : 0, STATION_LIFE = 60 * 1000 };

struct station {
	u64 ends;
	u8 mac[6];
	u8 port;
};

static struct station stations[STATIONS];

/* Its place, or else the one that was heard from longest ago. */
static struct station *place_of(const u8 *mac)
{
	struct station *oldest = stations;

	for (struct station *one = stations; one < stations + STATIONS; one++) {
		if (!memcmp(one->mac, mac, sizeof(one->mac))) {
			return one;
		}
		if (one->ends < oldest->ends) {
			oldest = one;
		}
	}
	return oldest;
}

void hopper_learn_port(const u8 *mac, u32 port)
{
	if (HOPPER_PORTS > 1 && !(mac[0] & 1)) {
		struct station *station = place_of(mac);

		memcpy(station->mac, mac, sizeof(station->mac));
		station->port = port;
		station->ends = hopper_uptime() + STATION_LIFE;
	}
}

bool hopper_switch(const u8 *frame, size_t len, u32 from)
{
	const struct station *station = HOPPER_PORTS > 1 ? place_of(frame) : NULL;
	bool known = station && !memcmp(station->mac, frame, 6) && station->ends > hopper_uptime();
	bool sent = false;

	for (u32 port = 0; port < HOPPER_PORTS; port++) {
		if (port != from && (!known || port == station->port)) {
			sent |= hopper_transmit(port, frame, len);
		}
	}
	return sent;
}
