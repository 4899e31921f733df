/* The runs one or two levels below a folder, and the best checkpoint of each. */
#pragma once

#include "run/metric/metric.h"
#include "tree/node.h"
#include "tree/options.h"

typedef struct {
    char *path; /* From the sweep. */
    Node *folder;
    Access searchers;       /* Who may pass the folders down to it, and into it. */
    Access listers;         /* Who may list them too. */
    Run *run;               /* NULL if the folder is none. */
    const Checkpoint *best; /* NULL if it has none. */
    Metric *metric;         /* May be NULL even so. */
    double score;           /* Or NaN. */
    GError *problem;        /* Why it has no best, or what else could not be read; or NULL. */
} SweepRun;

/* Runs that are called seed-1 and seed-2 may look like a series, but of no checkpoints. */
bool sweep_may_be(Run *run);
/* Fails with ABSENT for a run, a checkpoint, and whatever is no stored folder. */
bool sweep_check_possible(Node *folder, GError **error);
/* That of a folder that has been opened as one. */
const char *sweep_address(Node *folder);

/* Each SweepRun, sorted by path and ranked by `best`: "best" or "best-by-NAME". They borrow
 * `folder`.
 */
GPtrArray *sweep_open(Node *folder, const char *best, GError **error);
/* The same by "best", for any folder. A run that is in doubt or closed only gets a `problem`. */
GPtrArray *sweep_survey(Node *folder, GError **error);
/* What a link in the sweep to that run's best leads to, to be freed. */
char *sweep_path_of_best(const SweepRun *member);
/* Takes *failure as the member's problem, or passes it on if it concerns the whole store. */
bool sweep_tolerate(SweepRun *member, GError **failure, GError **error);

/* Those that "best", "best-N" or "all" stands for, with or without "-by-NAME", by path. */
GPtrArray *sweep_choose(GPtrArray *members, const char *alias, bool takes_many, const char *sweep,
                        GError **error);

/* Those that have a best, by path. Fails with ABSENT if fewer than two have. */
GPtrArray *sweep_entrants(const GPtrArray *members, const char *sweep, GError **error);
/* "the lowest 'val_loss'", to be freed. It accepts NULL. */
char *sweep_describe_metric(const Metric *metric);
/* Orders pointers to SweepRuns that have scores by one metric, best first. */
int sweep_compare(const void *a, const void *b);
/* Keeps the `count` best, still by path. The first by path wins a tie. */
bool sweep_keep_best(GPtrArray *entrants, guint count, const char *sweep, GError **error);
