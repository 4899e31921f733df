/*
 * Turns at work that takes much memory. The limits bound what one file may take, and this bounds
 * how many files take it at once, however many threads are probing.
 */
#pragma once

#include "base/error.h"

typedef enum {
    PARSE_READ,  /* May wait for a store, and may go on to take the other kind. */
    PARSE_BUILD, /* Only computes, so that a stalled store cannot hold it up. */
    PARSE_KINDS,
} ParseSlotKind;

/* Work on fewer bytes than this needs no turn. */
#define LARGE_PARSE_BYTES ((size_t)4 << 20)

/* Belongs to one thread: `g_auto(ParseSlot) slot = {.kind = PARSE_READ}`. */
typedef struct {
    ParseSlotKind kind;
    bool held;
} ParseSlot;

/* Takes a turn, unless the work is small or the thread has one. Asks context_may_wait(). */
bool parse_slot_acquire(ParseSlot *slot, size_t bytes, GError **error);
void parse_slot_release(ParseSlot *slot);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ParseSlot, parse_slot_release)
