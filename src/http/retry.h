/* The one retry loop. It gives up only after a whole timeout has passed without progress. */
#pragma once

#include "base/request.h"

#include <stdint.h>

typedef struct {
    double timeout;      /* Seconds. */
    gint64 since;        /* The monotonic time from which the caller has been waiting; 0 for now. */
    CancelToken *cancel; /* Cancelling it ends the operation. May be NULL. */
} RetryPolicy;

typedef struct {
    /* Given to the attempt. */
    gint64 stall_timeout; /* Microseconds after which a connection that gives nothing is dropped. */
    CancelToken *cancel;
    bool is_at_exit;
    /* Reported by the attempt. */
    gint64 progressed;  /* When it last got something that the next attempt need not get again. */
    uint64_t sent;      /* Bytes of its content that went. */
    gint64 retry_after; /* Microseconds that the server has asked for before the next one. */
    bool stalled;       /* It reached that timeout, so the next one is given longer. */
    bool unreachable;   /* No connection could be made. */
    bool permanent;     /* Its IO error would only happen again. */
} Attempt;

/* An error says only the cause and the remedy. IO errors are retried, and no others. */
typedef bool (*RetryStep)(Attempt *attempt, void *data, GError **error);

/* Runs `step` until it succeeds, if the thread may wait. Puts `name` in front of its error. */
bool retry_run(const char *name, const RetryPolicy *policy, RetryStep step, void *data,
               GError **error);

/* One short try, for tidying up while the program is ending. */
bool retry_once_at_exit(RetryStep step, void *data, GError **error);

/* False, with IO set, once the program is ending or the attempt is no longer wanted. */
bool attempt_is_wanted(const Attempt *attempt, GError **error);
