/*
 * Turns at work that takes much memory. The limits bound what one file may take, and this bounds
 * how many files take it at once, however many threads are probing.
 */
#pragma once

#include "base/error.h"

typedef enum {
    HEAVY_READ,  /* May wait for a store, and may go on to take the other kind. */
    HEAVY_BUILD, /* Only computes, so that a silent store cannot hold it up. */
    HEAVY_KINDS,
} HeavyKind;

/* Work on fewer bytes than this needs no turn. */
#define HEAVY_BYTES ((size_t)4 << 20)

/* Belongs to one thread: `g_auto(Heavy) heavy = {.kind = HEAVY_READ}`. */
typedef struct {
    HeavyKind kind;
    bool held;
} Heavy;

/* Takes a turn, unless the work is small or the thread has one. Asks context_may_wait(). */
bool heavy_claim(Heavy *heavy, size_t bytes, GError **error);
void heavy_release(Heavy *heavy);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Heavy, heavy_release)
