// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdio.h>

#include "base/address.h"

struct address_text address_format(u8 family, const u8 *bytes)
{
	struct address_text out;

	if (family == HOPPER_ETHERNET)
		snprintf(out.text, sizeof(out.text), "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1], bytes[2],
			 bytes[3], bytes[4], bytes[5]);
	else
		inet_ntop(address_family(family), bytes, out.text, sizeof(out.text));
	return out;
}
