/* Mutexes, conditions and one-time initialization. GRWLock and GPrivate are pthreads' own. */
#include "wrap.h"

WRAP(void, g_mutex_clear, GMutex *mutex)
{
    __tsan_mutex_destroy(mutex, 0);
    REAL(g_mutex_clear)(mutex);
}

WRAP(void, g_mutex_lock, GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    REAL(g_mutex_lock)(mutex);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

WRAP(void, g_mutex_unlock, GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    REAL(g_mutex_unlock)(mutex);
    __tsan_mutex_post_unlock(mutex, 0);
}

static void note_unlock(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

static void note_lock(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

WRAP(void, g_cond_wait, GCond *cond, GMutex *mutex)
{
    note_unlock(mutex);
    REAL(g_cond_wait)(cond, mutex);
    note_lock(mutex);
}

WRAP(gboolean, g_cond_wait_until, GCond *cond, GMutex *mutex, gint64 end)
{
    note_unlock(mutex);
    gboolean signalled = REAL(g_cond_wait_until)(cond, mutex, end);
    note_lock(mutex);
    return signalled;
}

WRAP(gboolean, g_once_init_enter, volatile void *location)
{
    gboolean is_first;
    UNSEEN(is_first = REAL(g_once_init_enter)(location));
    __tsan_acquire((void *)location);
    return is_first;
}

WRAP(void, g_once_init_leave, volatile void *location, gsize result)
{
    __tsan_release((void *)location);
    UNSEEN(REAL(g_once_init_leave)(location, result));
}

typedef struct {
    GOnce *once;
    GThreadFunc run;
    void *data;
} Once;

static void *run_once(void *data)
{
    const Once *once = data;
    void *result = once->run(once->data);
    __tsan_release((void *)&once->once->status);
    return result;
}

WRAP(void *, g_once_impl, GOnce *once, GThreadFunc run, void *data)
{
    void *result = REAL(g_once_impl)(once, run_once, &(Once){once, run, data});
    __tsan_acquire((void *)&once->status);
    return result;
}
