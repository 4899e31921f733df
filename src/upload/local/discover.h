/* Finds the units in the local source: its checkpoints, and each other file. */
#pragma once

#include "checkpoint/name.h"
#include "tree/local_layer.h"
#include "upload/local/unit.h"

typedef struct {
    Dir *top;
    const RunOptions *options; /* The mount's. Names are read by discover_parse(). */
    const GPtrArray *excluded; /* Globs. */
    char *state_folder;        /* Never looked into. */
    const LocalLayer *local;   /* NULL once `options` are those of the folder at hand. */
} Discovery;

/* Reads the last name of `path` by its folder's settings, and returns those. */
const RunOptions *discover_parse(const Discovery *discovery, const char *path, bool is_folder,
                                 Name *name);

/* Any function may be NULL. */
typedef struct {
    void (*found)(const UploadUnit *unit, void *data);
    /* Each folder, before it is listed. */
    void (*entered)(const char *path, void *data);
    /* A folder that is no unit, after its checkpoints. */
    void (*passed)(const char *path, bool is_run, void *data);
    /* Whether a file that is no checkpoint is to be `found`. Without it, none is. */
    bool (*wants)(const char *path, void *data);
    /* Something that may hold checkpoints cannot be read. */
    void (*failed)(const char *path, const GError *error, void *data);
    void *data;
    bool is_shallow; /* Only what is directly in the folder. */
} Visitor;

/* `path` is a folder that is no unit, and in none. */
void discover_walk(const Discovery *discovery, const char *path, const Visitor *visitor);

/* The unit that is, or holds, `path`; or NULL. It lists no folder but checkpoints. */
UploadUnit *discover_locate(const Discovery *discovery, const char *path);
/* Whether nothing at `path` is ever uploaded, as a temporary or an excluded name is not. */
bool discover_ignores(const Discovery *discovery, const char *path);
/* Whether the last name of `path` alone allows it to be a checkpoint. */
bool discover_may_be(const Discovery *discovery, const char *path);
/* The same for a folder. */
bool discover_may_be_folder(const Discovery *discovery, const char *path);
/* Whether the names in `path` alone allow it to be, or to be in, a checkpoint. */
bool discover_may_hold(const Discovery *discovery, const char *path);
/* Whether a folder of this name is a checkpoint even before it has any state file. */
bool discover_is_checkpoint_name(const Discovery *discovery, const char *path);

/* The step in a checkpoint's name, be it an archive's; or a negative number. */
int64_t discover_step(const Discovery *discovery, const char *path, bool is_folder);
bool discover_same_series(const Discovery *discovery, const char *one, const char *other,
                          bool is_folder);
/* Whether the formats say that the checkpoint is complete; and with `in_run`, its run too. */
bool discover_check(const Discovery *discovery, const UploadUnit *unit, bool in_run,
                    GError **error);
