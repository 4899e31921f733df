/* One verification, and what it has found. Any thread may add to it. */
#pragma once

#include "base/request.h"
#include "cache/cache.h"

typedef enum {
    FINDING_INCOMPLETE, /* Cut short, or a part is missing. */
    FINDING_DAMAGED,    /* Malformed, or it does not match its checksum. */
    FINDING_NOT_FINITE,
    FINDING_UNREADABLE, /* An outage, or a file that has changed: nothing is known of it. */
    FINDING_DENIED,
    FINDING_UNCHECKED, /* Not understood. */
    FINDING_EXPECTED,  /* Not finite, where healthy checkpoints are not. */
    FINDING_KINDS,
} FindingKind;

typedef struct {
    FindingKind kind;
    char *path, *tensor, *cause; /* `tensor` may be NULL. */
} Finding;

/* Of each kind. Further ones are only counted. */
#define FINDINGS_KEPT 1000

typedef struct {
    Cache *cache;
    CancelToken *cancel;
    bool is_view;             /* Its files are computed as they are read, and have no checksums. */
    _Atomic uint64_t *done;   /* Bytes read. */
    _Atomic uint64_t tensors; /* That were read whole. */
    _Atomic bool has_failed;  /* A store does not answer, so nothing more is tried. */

    GMutex lock; /* Guards what follows. */
    GArray *findings;
    uint64_t counts[FINDING_KINDS];
    GHashTable *errors; /* Their messages, as one cause may be met many times. */
} Verification;

void verification_init(Verification *verification, Cache *cache, CancelToken *cancel,
                       _Atomic uint64_t *done);
void verification_clear(Verification *verification);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Verification, verification_clear)
bool verification_is_over(Verification *verification);

/* What is being read. */
typedef struct {
    Verification *verification;
    const char *path;    /* In the tree. */
    const char *address; /* What errors call it. May be NULL. */
    const char *item;    /* The name of the tensor or value that all of it is, or NULL. */
} Subject;

void finding_add(const Subject *subject, FindingKind kind, const char *tensor, const char *cause);
/* Only a permanent error can become damage. Returns false. */
bool finding_add_error(const Subject *subject, const char *tensor, const GError *error);
