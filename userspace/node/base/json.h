/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Output through jansson, with the two kinds of value that it cannot hold as they are. */
#ifndef HOPPER_JSON_H
#define HOPPER_JSON_H

#include <jansson.h>

/* A string of any bytes, UTF-8 or not, or null. Whatever may be more than ASCII must come through here. */
json_t *json_text(const char *text);
/* Prints it on one line, with its integers as unsigned, and frees it. */
void json_print(json_t *value);

#endif
