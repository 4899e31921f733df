/* What the linker puts in the place of clocks, threads, processes and the log. */
#include "simulation.h"

#include "base/parallel.h"
#include "base/text.h"
#include "upload/local/job.h"

#include <errno.h>
#include <stdio.h>

#define STAND_IN(type, name, ...)                                                                  \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* NOLINTBEGIN(bugprone-reserved-identifier,misc-unused-parameters) */

STAND_IN(gint64, g_get_real_time, void)
{
    return ++virtual_time;
}

STAND_IN(gint64, g_get_monotonic_time, void)
{
    return ++virtual_time;
}

STAND_IN(GThread *, g_thread_new, const char *name, GThreadFunc run, void *data)
{
    return NULL;
}

STAND_IN(void, g_thread_unref, GThread *thread)
{
}

STAND_IN(void *, g_thread_join, GThread *thread)
{
    return NULL;
}

/* A pool's tasks run once their caller waits. */
typedef struct {
    GThreadPool *pool;
    void *data;
} Deferred;

static GQueue deferred = G_QUEUE_INIT;

static bool run_deferred(void)
{
    bool has_run = deferred.length > 0;
    for (Deferred *task; (task = g_queue_pop_head(&deferred)); g_free(task))
        task->pool->func(task->data, task->pool->user_data);
    return has_run;
}

STAND_IN(GThreadPool *, g_thread_pool_new, GFunc run, void *data, int threads, gboolean exclusive,
         GError **error)
{
    return g_memdup2(&(GThreadPool){run, data, FALSE}, sizeof(GThreadPool));
}

STAND_IN(gboolean, g_thread_pool_push, GThreadPool *pool, void *data, GError **error)
{
    g_queue_push_tail(&deferred, g_memdup2(&(Deferred){pool, data}, sizeof(Deferred)));
    return TRUE;
}

STAND_IN(void, g_thread_pool_free, GThreadPool *pool, gboolean at_once, gboolean waits)
{
    run_deferred();
    g_free(pool);
}

STAND_IN(gboolean, g_cond_wait_until, GCond *cond, GMutex *lock, gint64 end)
{
    if (has_stalls && !is_observing && deferred.length &&
        g_rand_int_range(world.timing, 0, 3) == 0) {
        trace("  the store stalls");
        virtual_time += STALL_TIME + 100 * G_TIME_SPAN_MILLISECOND;
        return FALSE;
    }
    g_mutex_unlock(lock);
    bool has_run = run_deferred();
    for (int i = 0; i < world.node_count; i++)
        if (world.nodes[i].tree && lock == &world.nodes[i].uploader->queue.lock)
            has_run |= node_work(&world.nodes[i]);
    virtual_time = has_run ? virtual_time : MAX(virtual_time, end);
    g_mutex_lock(lock);
    return has_run;
}

STAND_IN(void, g_cond_broadcast, GCond *cond)
{
}

/* Patterns are static and the names are few, so each answer is worked out once. */
bool __real_pattern_matches(Pattern *pattern, const char *text);
STAND_IN(bool, pattern_matches, Pattern *pattern, const char *text)
{
    static GHashTable *by_pattern;
    by_pattern = by_pattern ? by_pattern : g_hash_table_new(NULL, NULL);
    GHashTable *answers = g_hash_table_lookup(by_pattern, pattern);
    if (!answers)
        g_hash_table_insert(by_pattern, pattern,
                            answers = g_hash_table_new(g_str_hash, g_str_equal));
    void *answer;
    if (!g_hash_table_lookup_extended(answers, text, NULL, &answer))
        g_hash_table_insert(answers, g_strdup(text),
                            answer = GINT_TO_POINTER(__real_pattern_matches(pattern, text)));
    return answer != NULL;
}

STAND_IN(bool, parallel_for, size_t count, ParallelStep step, void *data, GError **error)
{
    for (size_t i = 0; i < count; i++)
        if (!step(i, data, error))
            return false;
    return true;
}

STAND_IN(bool, parallel_for_dedicated, size_t count, size_t width, ParallelStep step, void *data,
         GError **error)
{
    return __wrap_parallel_for(count, step, data, error);
}

STAND_IN(Dir *, cache_wrap, Cache *cache, Dir *remote)
{
    return dir_ref(remote);
}

STAND_IN(void, context_stop_all, void)
{
}

STAND_IN(int, fdatasync, int fd)
{
    return 0;
}

STAND_IN(int, fallocate64, int fd, int mode, off_t offset, off_t len)
{
    return 0;
}

STAND_IN(int, fallocate, int fd, int mode, off_t offset, off_t len)
{
    return 0;
}

STAND_IN(int, inotify_init1, int flags)
{
    errno = ENOSYS;
    return -1;
}

STAND_IN(Job, job_of, int64_t pid)
{
    return (Job){world.job_starts[pid] * 1000, pid, 1, {pid, 1}};
}

STAND_IN(bool, job_has_ended, int64_t pid, int64_t started)
{
    return world.job_starts[pid] == 0;
}

#define SILENCED(name)                                                                             \
    void __wrap_##name(const char *format, ...) G_GNUC_PRINTF(1, 2);                               \
    void __wrap_##name(const char *format, ...)                                                    \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        g_autofree char *line = is_verbose ? g_strdup_vprintf(format, arguments) : NULL;           \
        va_end(arguments);                                                                         \
        if (line && !strstr(line, "inotify"))                                                      \
            trace("    log: %s", line);                                                            \
    }
SILENCED(log_info)
SILENCED(log_warning)
SILENCED(log_error)

/* NOLINTEND(bugprone-reserved-identifier,misc-unused-parameters) */
