/* Finds the units in the local source: its checkpoints, and the files beside them in runs. */
#pragma once

#include "checkpoint/options.h"
#include "upload/local/unit.h"

typedef struct {
    Dir *top;
    const RunOptions *options;
    char *state_folder; /* Never looked into. */
} Discovery;

typedef struct {
    void (*found)(const UploadUnit *unit, void *data);
    /* Something that may hold checkpoints cannot be read. */
    void (*failed)(const char *path, const GError *error, void *data);
    void *data;
} Visitor;

void discover_walk(const Discovery *discovery, const Visitor *visitor);
/* The same for the checkpoints directly in one folder. */
void discover_walk_run(const Discovery *discovery, const char *path, const Visitor *visitor);

/* The unit that is, or holds, `path`; or NULL. Whether a loose file is in a run is not asked. */
UploadUnit *discover_locate(const Discovery *discovery, const char *path);
/* Whether the names in `path` alone allow it to be, or to be in, a checkpoint. */
bool discover_may_hold(const Discovery *discovery, const char *path);

/* The step in a checkpoint's name, be it an archive's; or a negative number. */
int64_t discover_step(const Discovery *discovery, const UploadUnit *unit);
/* Whether the formats say that the checkpoint is complete; and with `in_run`, its run too. */
bool discover_check(const Discovery *discovery, const UploadUnit *unit, bool in_run,
                    GError **error);
