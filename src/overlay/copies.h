/* The copies that the sources have of one folder, for one lookup. It never changes once shared. */
#pragma once

#include "checkpoint/options.h"
#include "source/lookup_state.h"

typedef struct {
    Dir *dir;
    const Health *health; /* Of its source; NULL in a checkpoint. */
} Copy;

typedef struct {
    Lookup *lookup;
    const RunOptions *options;
    char *name;         /* NULL at the top. */
    GArray *copies;     /* Copy, in order of precedence. */
    bool is_written;    /* The first was written through the mount. */
    bool in_checkpoint; /* It lies below one, and so has one copy that is shown as stored. */
} Copies;

/* It has no copy yet. */
Copies *copies_new(const char *name, Lookup *lookup, const RunOptions *options);
/* Takes `dir`. */
void copies_add(Copies *folder, Dir *dir, const Health *health);
Copy *copies_at(const Copies *folder, guint index);
Copies *copies_ref(Copies *folder);
void copies_unref(Copies *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Copies, copies_unref)

/*
 * Runs a step that reads remote files, and that the lookup can do without. True also if it was
 * skipped: local files must not wait for a store that lists but does not deliver.
 */
typedef bool (*OptionalStep)(void *data, GError **error);
bool copies_try(const Copies *folder, OptionalStep step, void *data, GError **error);
