/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Loading the XDP object, and changing over to it from whichever was there before. */
#ifndef HOPPER_XDP_OBJECT_H
#define HOPPER_XDP_OBJECT_H

#include "datapath/forwarder/attach.h"

/*
 * Loads it with a router map of its own, so that the old one's layout does not matter. Then it fills that from the
 * bundle, replaces the attached programs and moves the pins. A null `path` stands for the object beside this program.
 */
int xdp_object_install(const char *path, const struct hopper_bundle *bundle, struct attachments *attachments);

#endif
