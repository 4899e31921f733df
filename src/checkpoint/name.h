/* What a name alone says about a checkpoint. */
#pragma once

#include "checkpoint/conventions.h"
#include "checkpoint/file_role.h"

typedef enum {
    ROLE_NONE, /* Not named like a checkpoint. */
    ROLE_NUMBERED,
    ROLE_LAST, /* last.ckpt, checkpoint_last.pt */
    ROLE_BEST, /* best.pt, model_best.pth.tar */
    ROLE_PLAIN,
} Role;

typedef struct {
    Role role;
    int64_t step; /* Negative if there is none. A last or best name may have one too. */
    Unit unit;
    bool low_priority;
    bool always_checkpoint;   /* A folder of this name is never one that holds runs. */
    bool is_surely_step;      /* A folder's model is then looked for in all its subfolders. */
    const FileFormat *format; /* NULL if it has no weights file's suffix. */
    char *stem;               /* Without that suffix and a version such as "-v1". */
    char *series;             /* For a numbered name: equal for those of one series. */
} Name;

/* `pattern`, if not NULL, replaces the built-in ways to find the step. */
void name_parse(const char *text, bool is_folder, const GRegex *pattern, Name *name);
void name_clear(Name *name);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Name, name_clear)

/* Whether a file of this name holds tensors or the like, rather than settings or logs. */
bool name_holds_state(const char *text);

typedef struct {
    char *name; /* "" for a bare number, as in Keras's "03-0.25.keras". */
    double value;
    double rounding; /* How far from the true value its digits allow it to be. */
    bool is_integer;
    size_t start, end; /* Where the name and the value are in the stem. */
} NameMetric;

/* The metrics in a stem, such as "val_loss=0.21", as an array of NameMetric. */
GArray *name_metrics(const char *stem);
/* Whether a metric of this name is plainly better when low or when high. */
Direction name_direction(const char *metric);
/* NULL if there is none of that name. */
const NameMetric *name_find_metric(const GArray *metrics, const char *name);
