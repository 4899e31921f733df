#include "base/lanes.h"

typedef struct {
    ParallelStep step;
    void *data;
    size_t count;
    _Atomic size_t next;
    GError *error; /* Set once, atomically. */
} Lanes;

static void *run_lane(void *data)
{
    Lanes *lanes = data;
    for (size_t index;
         !g_atomic_pointer_get(&lanes->error) && (index = lanes->next++) < lanes->count;) {
        GError *failure = NULL;
        if (!lanes->step(index, lanes->data, &failure) &&
            !g_atomic_pointer_compare_and_exchange(&lanes->error, NULL, failure))
            g_error_free(failure);
    }
    return NULL;
}

bool parallel_for_dedicated(size_t count, size_t width, ParallelStep step, void *data,
                            GError **error)
{
    Lanes lanes = {.step = step, .data = data, .count = count};
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    for (size_t i = 1; i < MIN(count, width); i++) {
        GThread *thread = g_thread_try_new("lane", run_lane, &lanes, NULL);
        if (thread)
            g_ptr_array_add(threads, thread);
    }
    run_lane(&lanes);
    for (guint i = 0; i < threads->len; i++)
        g_thread_join(threads->pdata[i]);
    return !lanes.error || error_propagate(error, &lanes.error);
}
