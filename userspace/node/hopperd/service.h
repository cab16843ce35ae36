/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* hopperd as a system service. */
#ifndef HOPPER_SERVICE_H
#define HOPPER_SERVICE_H

#include <stdbool.h>

/* Keeps CAP_NET_ADMIN and, if asked, CAP_BPF. Nothing can bring the others back. */
int service_drop_privileges(bool keep_bpf);
/* Tells the service manager, if NOTIFY_SOCKET names one. */
void service_notify(const char *message);

#endif
