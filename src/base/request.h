/*
 * What the calling thread's request allows. It travels with the thread, not through every
 * signature, because only the top and the bottom of the stack care.
 *
 * A FUSE thread first tries each request non-blocking. Whatever would wait for a network then fails
 * with WOULD_BLOCK, and the request runs again on a worker that may wait. So the layers in between
 * need only pass errors on, and a stalled store cannot take the threads that serve local files.
 */
#pragma once

#include "base/access.h"
#include "base/error.h"

/* Lets one thread end work that others do for it, as closing a file ends its prefetches. */
typedef struct CancelToken CancelToken;
CancelToken *cancel_token_new(void);
CancelToken *cancel_token_ref(CancelToken *cancel); /* Accepts NULL. */
void cancel_token_unref(CancelToken *cancel);       /* Accepts NULL. */
void cancel_token_cancel(CancelToken *cancel);
bool cancel_token_is_cancelled(CancelToken *cancel); /* False for NULL. */

/* The process for which a thread waits. An implementation embeds this first in its own struct. */
typedef struct Requester Requester;
struct Requester {
    gint64 since;                                /* The monotonic time at which it asked. */
    bool (*is_cancelled)(const Requester *self); /* Any thread may call. */
};

typedef struct {
    bool nonblocking;
    const void *blocked_on;     /* Stands for the source that it would have waited for. */
    const Requester *requester; /* May be NULL. */
    pid_t pid;                  /* The thread that made the FUSE request; 0 if that is not known. */
    const User *user;           /* Set while a name is looked up for another user. */
    /* Set while reading ahead of a reader. Without it, a prefetch is for a read that is waiting. */
    CancelToken *cancel;
    bool is_for_later; /* With `cancel`: the reader has not opened that file yet. */
    bool drops_behind; /* The kernel keeps what is read, so the cache need not keep it in memory. */
    bool was_throttled; /* Set by a reply that asks for fewer requests; the caller clears it. */
} Context;

/* The calling thread's context, to read or to change. */
Context *context_get(void);

/* Declared with g_auto(), it puts the thread's context back as it was when the scope ends. */
typedef Context SavedContext;
SavedContext context_make_nonblocking(void);
void context_restore(SavedContext *saved);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SavedContext, context_restore)

/*
 * False, with WOULD_BLOCK set, if the thread is non-blocking or its requester has gone; or with IO
 * if the program is ending.
 */
bool context_may_wait(GError **error);
/* The same as a step of a wait for `cond`: it returns after a moment, signalled or not. */
bool context_wait(GCond *cond, GMutex *lock, GError **error);

/* Makes every wait, present or future, give up soon. Safe in a signal handler. */
void context_stop_all(void);
bool context_is_stopping(void);

/* Sleeps; false if that was cut short by context_stop_all(). */
bool context_sleep(gint64 microseconds);
