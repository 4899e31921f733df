/* The program's errors. A message names the object, the cause and the remedy. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define CKPT_ERROR (ckpt_error_quark())
GQuark ckpt_error_quark(void);

typedef enum {
    /* Permanent: facts about the content, which stay true for as long as it does not change. */
    CKPT_ERROR_ABSENT,      /* No such name. Never used for an object that has vanished. */
    CKPT_ERROR_INCOMPLETE,  /* Cut short, or a part is missing. */
    CKPT_ERROR_FORMAT,      /* Malformed or damaged. */
    CKPT_ERROR_UNSUPPORTED, /* Sound, but ambiguous or of a kind that cannot be served. */
    CKPT_ERROR_LIMIT,       /* Past a stated limit. */

    /* Transient: failures to find out, which must never be remembered as permanent. */
    CKPT_ERROR_IO,
    CKPT_ERROR_DENIED,
    CKPT_ERROR_STALE,       /* The object was replaced or deleted after it was listed. */
    CKPT_ERROR_WOULD_BLOCK, /* See request.h. */
    CKPT_ERROR_USAGE,       /* A bad option, source or configuration. */
} CkptError;

/* Sets *error and returns false, so that a check reads `return fail(error, ...)`. */
#define fail(error, code, ...) (g_set_error(error, CKPT_ERROR, code, __VA_ARGS__), false)
/* The same for functions that return a pointer. */
#define fail_null(error, code, ...) (g_set_error(error, CKPT_ERROR, code, __VA_ARGS__), NULL)

/* Sets an error that reaches a program using the mount as exactly that errno. */
#define ERRNO_ERROR (errno_error_quark())
GQuark errno_error_quark(void);
#define fail_errno(error, number, ...) (g_set_error(error, ERRNO_ERROR, number, __VA_ARGS__), false)

/* Reports a failed system call on `name`, which was known to exist: ENOENT becomes STALE. */
void error_set_errno(GError **error, int number, const char *name);

/* Moves *from into *to and returns false. */
static inline bool error_propagate(GError **to, GError **from)
{
    g_propagate_error(to, g_steal_pointer(from));
    return false;
}

/*
 * For what may be missing or unusable: drops a permanent error and returns true, or passes any
 * other on and returns false. True if there is no error.
 */
bool error_ignore_permanent(GError **to, GError **from);

/* Both accept NULL. */
bool error_is(const GError *error, CkptError code);
bool error_is_permanent(const GError *error);

/* If `is_relisted`, turns STALE into INCOMPLETE: what keeps changing is still being written. */
static inline void error_stale_to_incomplete(GError *error, bool is_relisted)
{
    if (error && is_relisted && error_is(error, CKPT_ERROR_STALE))
        error->code = CKPT_ERROR_INCOMPLETE;
}

/* The errno that a program using the mount is given. */
int error_to_errno(const GError *error);
