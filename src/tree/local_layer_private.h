/* The local layer as the rest of the tree sees it. Here paths are those of the tree. */
#pragma once

#include "overlay/open_files.h"
#include "overlay/whiteouts.h"
#include "source/source.h"
#include "tree/local_layer.h"
#include "tree/node.h"
#include "tree/options.h"
#include "tree/settings/known_settings.h"
#include "tree/vacancies.h"

struct LocalLayer {
    const char *folder, *prefix;
    char *state_folder;
    int folder_fd, lock_fd;
    KnownSettings *settings;
    _Atomic gint64 settings_changed; /* When a ckptfs.conf last was, through the mount; or 0. */
    const Source *source;
    PathFlags *marks;
    OpenFiles *open_files;
    Vacancies *vacancies;
    _Atomic unsigned changes; /* Grows with each change through the mount. */
    GRWLock lock;             /* Shared by changes; held alone for a pause, and to set the hooks. */
    _Atomic unsigned generation; /* Grows as a pause begins, and as it ends. */
    LocalLayerHooks hooks;
};

/* `source` must outlive it. */
LocalLayer *local_layer_open(const Source *source, const TreeOptions *options, GError **error);
void local_layer_close(LocalLayer *local);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LocalLayer, local_layer_close)

/* Waits out a pause. While the result stays the same, no local copy has been evicted. */
unsigned local_layer_generation(LocalLayer *local);

/* The part of `path` that lies in the local folder, or NULL if it is outside the source's NAME. */
const char *local_layer_relative(const LocalLayer *local, const char *path);

/* Whether the last name of `path` could be a checkpoint's, and so be contested between sources. */
bool local_layer_is_contested(const LocalLayer *local, const char *path, bool is_folder);

/* Runs that hook. `local` may be NULL. */
bool local_layer_before_lookup(LocalLayer *local, const char *path, LookupUse use,
                               const LookupPlan *plan, GError **error);

/* The local file or folder, if it wins whatever the other sources hold; else NULL. */
Node *local_layer_find(LocalLayer *local, const char *path);
