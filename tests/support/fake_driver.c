// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Preloaded, it has the interface `near` name the driver in $DRIVER, as a card that no test machine has would. */
#define _GNU_SOURCE
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long command, struct ifreq *request)
{
	int result = syscall(SYS_ioctl, fd, command, request);

	if (!result && command == SIOCETHTOOL && !strcmp(request->ifr_name, "near")) {
		struct ethtool_drvinfo *info = (void *)request->ifr_data;

		if (info->cmd == ETHTOOL_GDRVINFO)
			snprintf(info->driver, sizeof(info->driver), "%s", getenv("DRIVER"));
	}
	return result;
}
