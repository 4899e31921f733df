#include "base/parallel.h"

#include "base/request.h"

#define SHARED_THREADS 32

typedef struct {
    ParallelStep step;
    void *data;
    size_t count;
    const Requester *requester;
    GMutex lock; /* Guards the fields below. */
    GCond idle;
    size_t next, running, failed_index;
    GError *error;
    bool closed;
} Batch;

static void batch_clear(void *data)
{
    Batch *batch = data;
    g_mutex_clear(&batch->lock);
    g_cond_clear(&batch->idle);
}

static void *take_steps(void *data)
{
    Batch *batch = data;
    g_mutex_lock(&batch->lock);
    while (!batch->closed && batch->next < batch->count) {
        size_t index = batch->next++;
        batch->running++;
        g_mutex_unlock(&batch->lock);
        g_autoptr(GError) error = NULL;
        bool ok = batch->step(index, batch->data, &error);
        g_mutex_lock(&batch->lock);
        if (!ok && (!batch->error || index < batch->failed_index)) {
            g_clear_error(&batch->error);
            batch->error = g_steal_pointer(&error);
            batch->failed_index = index;
            batch->closed = true;
        }
        if (--batch->running == 0)
            g_cond_signal(&batch->idle);
    }
    g_mutex_unlock(&batch->lock);
    return NULL;
}

/* May start after the batch has ended, and then finds nothing to take. */
static void assist(void *batch, G_GNUC_UNUSED void *unused)
{
    context_get()->requester = ((Batch *)batch)->requester;
    take_steps(batch);
    *context_get() = (Context){0};
    g_atomic_rc_box_release_full(batch, batch_clear);
}

static void *start_pool(G_GNUC_UNUSED void *unused)
{
    return g_thread_pool_new(assist, NULL, SHARED_THREADS, FALSE, NULL);
}

bool parallel_for(size_t count, ParallelStep step, void *data, GError **error)
{
    static GOnce pool = G_ONCE_INIT;
    Batch *batch = g_atomic_rc_box_new0(Batch);
    *batch =
        (Batch){.step = step, .data = data, .count = count, .requester = context_get()->requester};
    g_mutex_init(&batch->lock);
    g_cond_init(&batch->idle);

    size_t threads = context_get()->nonblocking ? 1 : MIN(count, SHARED_THREADS);
    for (size_t i = 1; i < threads; i++)
        g_thread_pool_push(g_once(&pool, start_pool, NULL), g_atomic_rc_box_acquire(batch), NULL);
    take_steps(batch);

    g_mutex_lock(&batch->lock);
    while (batch->running > 0)
        g_cond_wait(&batch->idle, &batch->lock);
    bool ok = !batch->error || error_propagate(error, &batch->error);
    g_mutex_unlock(&batch->lock);
    g_atomic_rc_box_release_full(batch, batch_clear);
    return ok;
}

bool parallel_for_dedicated(size_t count, size_t width, ParallelStep step, void *data,
                            GError **error)
{
    Batch batch = {.step = step, .data = data, .count = count};
    g_mutex_init(&batch.lock);
    g_cond_init(&batch.idle);
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    for (size_t i = 1; i < MIN(count, width); i++) {
        GThread *thread = g_thread_try_new("transfer", take_steps, &batch, NULL);
        if (thread)
            g_ptr_array_add(threads, thread);
    }
    take_steps(&batch);
    for (guint i = 0; i < threads->len; i++)
        g_thread_join(threads->pdata[i]);
    batch_clear(&batch);
    return !batch.error || error_propagate(error, &batch.error);
}
