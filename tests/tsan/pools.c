/* Thread pools: a push comes before its task, and each task before the pool is freed. */
#include "wrap.h"

typedef struct {
    GFunc run;
    void *data;
} Pool;

/* Each has an address of its own, so that a task is not ordered after other tasks' pushes. */
typedef struct {
    void *data;
} Task;

static void run_task(void *task, void *data)
{
    Pool *pool = data;
    __tsan_acquire(task);
    void *pushed = ((Task *)task)->data;
    g_free(task);
    pool->run(pushed, pool->data);
    __tsan_release(pool);
}

WRAP(GThreadPool *, g_thread_pool_new, GFunc run, void *data, int most, gboolean exclusive,
     GError **error)
{
    Pool *pool = g_memdup2(&(Pool){run, data}, sizeof *pool);
    GThreadPool *real;
    UNSEEN(real = REAL(g_thread_pool_new)(run_task, pool, most, exclusive, error));
    return real;
}

WRAP(gboolean, g_thread_pool_push, GThreadPool *real, void *data, GError **error)
{
    Task *task = g_memdup2(&(Task){data}, sizeof *task);
    __tsan_release(task);
    gboolean pushed;
    UNSEEN(pushed = REAL(g_thread_pool_push)(real, task, error));
    return pushed;
}

WRAP(void, g_thread_pool_free, GThreadPool *real, gboolean immediate, gboolean wait)
{
    Pool *pool;
    UNSEEN(pool = real->user_data; REAL(g_thread_pool_free)(real, immediate, wait));
    if (wait) {
        __tsan_acquire(pool);
        g_free(pool);
    }
}
