/*
 * What has been parsed or worked out, kept under one memory budget for the whole process.
 * A key names its inputs' versions, so an entry never goes out of date; it is only evicted.
 */
#pragma once

#include "base/error.h"

typedef void *(*MemoRef)(void *value);

typedef struct {
    /* Returns a new reference and sets *cost to roughly the bytes that it keeps alive. */
    void *(*build)(void *input, size_t *cost, GError **error);
    MemoRef ref;
    GDestroyNotify unref;
} MemoKind;

/*
 * Returns a new reference to the value for (kind, key), building it from `input` if need be.
 * Threads that ask at once share one build. An error is remembered only if it is permanent.
 * A NULL key builds afresh. A build may ask for other keys, but never for its own.
 */
void *memo_get(const MemoKind *kind, const char *key, void *input, GError **error);

/* Whether memo_get() would answer without building or waiting. */
bool memo_has(const MemoKind *kind, const char *key);

/* Remembers that `check` passed, or its permanent error. All checks share one space of keys.
 */
typedef bool (*MemoCheck)(void *input, GError **error);
bool memo_check(MemoCheck check, const char *key, void *input, GError **error);

/* Forgets everything that is not being built. */
void memo_clear(void);
