/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HOPPER_JSON_H
#define HOPPER_JSON_H

/* Prints `before` as it is, and then `text` as a JSON string, or null. */
void json_string(const char *before, const char *text);

#endif
