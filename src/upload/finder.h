/* Finds the parcels in the local source: its checkpoints, and the files beside them in runs. */
#pragma once

#include "checkpoint/options.h"
#include "upload/parcel.h"

typedef struct {
    Dir *top;
    const RunOptions *options;
    char *state_folder; /* Never looked into. */
} Finder;

typedef struct {
    void (*found)(const Parcel *parcel, void *data);
    /* Something that may hold checkpoints cannot be read. */
    void (*failed)(const char *path, const GError *error, void *data);
    void *data;
} Visitor;

void finder_walk(const Finder *finder, const Visitor *visitor);
/* The same for the checkpoints directly in one folder. */
void finder_walk_run(const Finder *finder, const char *path, const Visitor *visitor);

/* The parcel that is, or holds, `path`; or NULL. Whether a loose file is in a run is not asked. */
Parcel *finder_locate(const Finder *finder, const char *path);
/* Whether the names in `path` alone allow it to be, or to be in, a checkpoint. */
bool finder_may_hold(const Finder *finder, const char *path);

/* The step in a checkpoint's name, be it an archive's; or a negative number. */
int64_t finder_step(const Finder *finder, const Parcel *parcel);
/* Whether the formats say that the checkpoint is complete; and with `in_run`, its run too. */
bool finder_check(const Finder *finder, const Parcel *parcel, bool in_run, GError **error);
