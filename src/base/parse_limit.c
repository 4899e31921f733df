#include "base/parse_limit.h"

#include "base/request.h"

#define TURNS 2

static GMutex lock; /* Guards taken. */
static GCond released;
static unsigned taken[HEAVY_KINDS];
static _Thread_local bool holding[HEAVY_KINDS];

bool heavy_claim(Heavy *heavy, size_t bytes, GError **error)
{
    if (bytes < HEAVY_BYTES || holding[heavy->kind])
        return true;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    while (taken[heavy->kind] == TURNS)
        if (!context_wait(&released, &lock, error))
            return false;
    taken[heavy->kind]++;
    heavy->held = holding[heavy->kind] = true;
    return true;
}

void heavy_release(Heavy *heavy)
{
    if (!heavy->held)
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    taken[heavy->kind]--;
    heavy->held = holding[heavy->kind] = false;
    g_cond_broadcast(&released);
}
