/* Why a moving name leads where it does. */
#pragma once

#include "control/dispatch.h"

/*
 * If `path` is a moving name of a run or a sweep, even one that leads nowhere, sets in `object`:
 * "why", a sentence; "passed_over", checkpoints that might have been chosen; and "warnings".
 */
bool explain_link(Tree *tree, const char *path, json_object *object, GError **error);
