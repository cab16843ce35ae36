/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which interfaces need the verifier, so that no frame goes around it. */
#ifndef HOPPER_COVERAGE_H
#define HOPPER_COVERAGE_H

#include "bundle.h"
#include "base/interfaces.h"

enum cover { COVER_NONE, COVER_CHECKED, COVER_FORBIDDEN };

/* One for each of the links. The caller frees them. */
enum cover *coverage_plan(const struct links *links, struct hopper_records settings);
/* Describes the first way around the verifier that no attachment can close, in at most FAILURE_SIZE bytes. */
void coverage_find_hole(const struct links *links, const enum cover *plan, char *problem);

#endif
