/* What the handlers ask of sweeps. Each fails with ABSENT if the folder is none. */
#pragma once

#include "control/run_queries.h"

/* Its runs, best first, as far as the caller may read them. */
json_object *sweeps_describe(const Call *call, const char *path, GError **error);

/* As explain_link(). `link->run` is the sweep. */
bool sweeps_explain(Tree *tree, const RunLink *link, json_object *object, GError **error);
/* Decodes the archives that the link stands for, and says if one of them is damaged. */
bool sweeps_decode(Tree *tree, const RunLink *link, bool *found_damage, GError **error);

/* Whether the caller may read all of every run. True for a folder that cannot be a sweep. */
bool sweeps_may_read(const Call *call, const char *path);
