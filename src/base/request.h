/*
 * What the calling thread's request allows. It travels with the thread, not through every
 * signature, because only the top and the bottom of the stack care.
 *
 * A FUSE thread first tries each request in a hurry. Whatever would wait for a network then fails
 * with WOULD_BLOCK, and the request runs again on a worker that may wait. So the layers in between
 * need only pass errors on, and a stalled store cannot take the threads that serve local files.
 */
#pragma once

#include "base/error.h"

/* Stands for a reader's interest in what it prefetched, so that closing a file can withdraw it. */
typedef struct CancelToken CancelToken;
CancelToken *cancel_token_new(void);
CancelToken *cancel_token_ref(CancelToken *cancel); /* Accepts NULL. */
void cancel_token_unref(CancelToken *cancel);       /* Accepts NULL. */
void cancel_token_cancel(CancelToken *cancel);
bool cancel_token_is_cancelled(CancelToken *cancel); /* False for NULL. */

/* One lookup or listing of the tree. The threads that work on it together share it. */
typedef struct {
    gint64 started; /* Monotonic time. */
    /* An object changed under the first try: list afresh, and take a change for a save going on. */
    bool is_retry;
    /* An old listing will do for a store that does not answer; `degraded` records that it had to.
     */
    bool lenient;
    _Atomic bool degraded;
    bool for_create; /* The name may be about to be made, so even a folder's only copy is passed
                      * over.
                      */
    bool skip_revalidation; /* A local listing will do for its whole age, whatever has changed
                               since. */
    _Atomic bool blind;     /* There was no old listing, and the store may only be slow. */
} Lookup;

/* The process for which a thread waits. An implementation embeds this first in its own struct. */
typedef struct Requester Requester;
struct Requester {
    gint64 since;                                /* The monotonic time at which it asked. */
    bool (*is_cancelled)(const Requester *self); /* Any thread may call. */
};

typedef struct {
    bool nonblocking;
    const void *blocked_on; /* Stands for the source that a hurried thread would have waited for. */
    const Requester *requester; /* May be NULL. */
    Lookup *lookup;             /* NULL outside of one. */
    /* Set while reading ahead of a reader. Without it, a prefetch is for a read that is waiting. */
    CancelToken *cancel;
} Context;

/* The calling thread's context, to read or to change. */
Context *context_get(void);

/*
 * False, with WOULD_BLOCK set, if the thread is in a hurry or its requester has left; or with IO if
 * the program is ending.
 */
bool context_may_wait(GError **error);
/* The same as a step of a wait for `cond`: it returns after a moment, signalled or not. */
bool context_wait(GCond *cond, GMutex *lock, GError **error);

/* Whether the inquiry goes on without a source that has failed so; it is then degraded. */
bool context_pass_over(const GError *failure);

/* On a second look, turns STALE into INCOMPLETE: what keeps changing is still being written. */
void error_stale_to_incomplete(GError *error);

/* Makes every wait, present or future, give up soon. Safe in a signal handler. */
void context_stop_all(void);
bool context_is_stopping(void);

/* Sleeps; false if that was cut short by context_stop_all(). */
bool context_sleep(gint64 microseconds);
