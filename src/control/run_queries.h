/* What the handlers ask of runs. Paths are the tree's, and lead through no link. */
#pragma once

#include "control/dispatch.h"

/* The run's @index.json, with each checkpoint's "cached" share. ABSENT if it is no run. */
json_object *runs_describe(Tree *tree, const char *path, GError **error);

/* The complete checkpoint called `name`, or why it is not. ABSENT if that is no checkpoint. */
const Checkpoint *runs_probe(Run *run, const char *name, GError **error);

/* Fails with the reason if the path is that of a checkpoint which is not complete. */
bool runs_check(Tree *tree, const char *path, GError **error);

/* Whether it is a view's folder, or something in one. */
bool runs_is_view(Tree *tree, const char *path, bool *is_view, GError **error);
