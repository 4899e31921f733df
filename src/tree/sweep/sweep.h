/* The runs one or two levels below a folder, and the best checkpoint of each. */
#pragma once

#include "run/metric/metric.h"
#include "tree/node.h"
#include "tree/options.h"

typedef struct {
    char *path; /* From the sweep. */
    Node *folder;
    Access searchers;       /* Who may pass the folders down to it, and into it. */
    Run *run;               /* NULL if the folder is none. */
    const Checkpoint *best; /* NULL if it has none. */
    Metric *metric;         /* May be NULL even so. */
    double score;           /* Or NaN. */
} Member;

/* Each Member, sorted by path and ranked by `best`: "best" or "best-by-NAME". They borrow `folder`.
 */
GPtrArray *sweep_open(Node *folder, const char *best, GError **error);
/* Finds each one's best afresh. */
bool sweep_rank_by(GPtrArray *members, const char *best, GError **error);

/* Those that have a best, by path. Fails with ABSENT if fewer than two have. */
GPtrArray *sweep_entrants(const GPtrArray *members, const char *sweep, GError **error);
/* Fails unless they have one metric, with one direction, or all have none. */
bool sweep_check_metrics(const GPtrArray *entrants, const char *sweep, GError **error);
/* Keeps the `count` best, still by path. The first by path wins a tie. */
bool sweep_keep_best(GPtrArray *entrants, guint count, const char *sweep, GError **error);
