/* What the handlers ask of runs. Paths are the tree's, and lead through no link. */
#pragma once

#include "control/dispatch.h"

/* The run's @index.json, with each checkpoint's "cached" share. ABSENT if it is no run. */
json_object *runs_describe(Tree *tree, const char *path, GError **error);

/* The complete checkpoint called `name`, or why it is not. ABSENT if that is no checkpoint. */
const Checkpoint *runs_probe(Run *run, const char *name, GError **error);

/* The run that a moving link's path lies in, and the link's name without an "@". */
typedef struct {
    char *run;
    char *in_run; /* The name in the run that the path goes through. */
    const char *name;
    bool is_many; /* It lies in avg/. */
} RunLink;

bool run_link_locate(Tree *tree, const char *path, RunLink *link, GError **error);
void run_link_clear(RunLink *link);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunLink, run_link_clear)

/* Fails with the reason if the path is that of a checkpoint which is not complete. */
bool runs_check(Tree *tree, const char *path, GError **error);

/* Sets *view to the path of the view's folder that `path` is or lies in, or to NULL. */
bool runs_find_view(Tree *tree, const char *path, char **view, GError **error);
