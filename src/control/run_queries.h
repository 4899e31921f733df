/* What the handlers ask of runs. Paths are the tree's, and lead through no link. */
#pragma once

#include "control/dispatch.h"

/* The run's @index.json, with each checkpoint's "cached" share. ABSENT if it is no run. */
json_object *runs_describe(Tree *tree, const char *path, GError **error);

/* The complete checkpoint called `name`, or why it is not. ABSENT if that is no checkpoint. */
const Checkpoint *runs_probe(Run *run, const char *name, GError **error);

/* Fails with the reason if the path is that of a checkpoint which is not complete. */
bool runs_check(Tree *tree, const char *path, GError **error);

/* Sets *view to the path of the view's folder that `path` is or lies in, or to NULL. */
bool runs_find_view(Tree *tree, const char *path, char **view, GError **error);
