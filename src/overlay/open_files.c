#include "overlay/open_files.h"

#include "base/path.h"

#define RELEASE_DELAY (100 * G_TIME_SPAN_MILLISECOND)

struct OpenWriter {
    char *path;
    gint64 flushed;
    GList link;
};

struct OpenFiles {
    GMutex lock; /* Guards the queue and its leases. */
    GCond ended;
    GQueue open;
};

OpenFiles *open_files_new(void)
{
    OpenFiles *leases = g_new0(OpenFiles, 1);
    g_mutex_init(&leases->lock);
    g_cond_init(&leases->ended);
    return leases;
}

void open_files_free(OpenFiles *leases)
{
    while (leases->open.head)
        open_files_end(leases, leases->open.head->data);
    g_cond_clear(&leases->ended);
    g_mutex_clear(&leases->lock);
    g_free(leases);
}

OpenWriter *open_files_take(OpenFiles *leases, const char *path)
{
    OpenWriter *lease = g_new(OpenWriter, 1);
    *lease = (OpenWriter){.path = g_strdup(path), .link.data = lease};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    g_queue_push_tail_link(&leases->open, &lease->link);
    return lease;
}

void open_files_flush(OpenFiles *leases, OpenWriter *lease)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    lease->flushed = g_get_monotonic_time();
}

void open_files_end(OpenFiles *leases, OpenWriter *lease)
{
    g_autofree OpenWriter *ended = lease;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    g_queue_unlink(&leases->open, &ended->link);
    g_cond_broadcast(&leases->ended);
    g_free(ended->path);
}

/* The rest of the lease's path if it is at or below `path`, else NULL. */
static const char *below(const OpenWriter *lease, const char *path)
{
    if (!lease->path || (*path && !path_is_within(lease->path, path)))
        return NULL;
    return lease->path + strlen(path);
}

void open_files_move(OpenFiles *leases, const char *from, const char *to)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    for (const GList *link = leases->open.head; link; link = link->next) {
        OpenWriter *lease = link->data;
        const char *rest = below(lease, from);
        if (!rest)
            continue;
        g_autofree char *old = lease->path;
        lease->path = to ? g_strconcat(to, rest, NULL) : NULL;
    }
}

bool open_files_cover(OpenFiles *leases, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    for (const GList *link = leases->open.head; link; link = link->next)
        if (below(link->data, path))
            return true;
    return false;
}

static gint64 last_flush(const OpenFiles *leases, const char *folder)
{
    gint64 last = 0;
    for (const GList *link = leases->open.head; link; link = link->next)
        if (below(link->data, folder))
            last = MAX(last, ((const OpenWriter *)link->data)->flushed);
    return last;
}

GPtrArray *open_files_names(OpenFiles *leases, const char *folder)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    gint64 now = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    for (gint64 end; (end = MIN(last_flush(leases, folder), now) + RELEASE_DELAY) > now;)
        if (!g_cond_wait_until(&leases->ended, &leases->lock, end))
            break;
    for (const GList *link = leases->open.head; link; link = link->next) {
        const char *rest = below(link->data, folder);
        if (!rest || !*rest)
            continue;
        rest += *rest == '/';
        g_ptr_array_add(names, g_strndup(rest, strcspn(rest, "/")));
    }
    return names;
}
