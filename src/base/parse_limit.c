#include "base/parse_limit.h"

#include "base/request.h"

#define TURNS 2

static GMutex lock; /* Guards taken. */
static GCond released;
static unsigned taken[PARSE_KINDS];
static _Thread_local bool holding[PARSE_KINDS];

bool parse_slot_acquire(ParseSlot *slot, size_t bytes, GError **error)
{
    if (bytes < LARGE_PARSE_BYTES || holding[slot->kind])
        return true;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    while (taken[slot->kind] == TURNS)
        if (!context_wait(&released, &lock, error))
            return false;
    taken[slot->kind]++;
    slot->held = holding[slot->kind] = true;
    return true;
}

void parse_slot_release(ParseSlot *slot)
{
    if (!slot->held)
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    taken[slot->kind]--;
    slot->held = holding[slot->kind] = false;
    g_cond_broadcast(&released);
}
