/*
 * One try at one lookup or listing of the tree: what it may go by in an outage, and what it had to.
 * The Dirs that are opened for it keep a reference, so lookups can nest and span threads.
 */
#pragma once

#include "base/error.h"

/* When to go on without a source that does not answer, by its last listing if there is one. */
typedef enum {
    FALLBACK_NEVER,
    FALLBACK_AFTER_TIMEOUT, /* With no last listing, only once a request has failed. */
    FALLBACK_ON_STALL,
} Fallback;

/* What a result may have missed. */
typedef enum {
    GAP_ALLOWED = 1,  /* An old listing, or none, as --allow-stale permits. */
    GAP_STALE = 2,    /* An old listing, or a source or a read that was skipped. */
    GAP_UNLISTED = 4, /* A folder that was never listed, in a store that may only be slow. */
} Gap;

typedef struct {
    gint64 started; /* Monotonic. A listing's age counts until then, so none is taken twice. */
    Fallback fallback;
    bool allow_stale;
    bool for_create;        /* Even a folder's first copy may be skipped. */
    gint64 wanted_since;    /* If not 0: a remote listing from before is used only in an outage. */
    bool is_retry;          /* An object changed under the try before, so all is listed afresh. */
    bool skip_revalidation; /* A local listing serves for its whole age, whatever has changed. */
    /* Borrowed paths of the tree, or NULL: the folder that a walk lists now, and the one it walks.
     */
    const char *walk_at, *walk_root;
} LookupPlan;

typedef struct {
    LookupPlan plan;
    _Atomic unsigned gaps;
} Lookup;

Lookup *lookup_new(const LookupPlan *plan);
Lookup *lookup_ref(Lookup *lookup);
void lookup_unref(Lookup *lookup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lookup, lookup_unref)

/* Whether the lookup goes on without a source that has failed so, which leaves a gap. */
bool lookup_may_skip_source(Lookup *lookup, const GError *failure);
