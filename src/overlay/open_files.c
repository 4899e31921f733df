#include "overlay/open_files.h"

#include "base/text.h"

#define RELEASE_DELAY (100 * G_TIME_SPAN_MILLISECOND)

struct Lease {
    char *path;
    gint64 flushed;
    GList link;
};

struct Leases {
    GMutex lock; /* Guards the queue and its leases. */
    GCond ended;
    GQueue open;
};

Leases *leases_new(void)
{
    Leases *leases = g_new0(Leases, 1);
    g_mutex_init(&leases->lock);
    g_cond_init(&leases->ended);
    return leases;
}

void leases_free(Leases *leases)
{
    while (leases->open.head)
        leases_end(leases, leases->open.head->data);
    g_cond_clear(&leases->ended);
    g_mutex_clear(&leases->lock);
    g_free(leases);
}

Lease *leases_take(Leases *leases, const char *path)
{
    Lease *lease = g_new(Lease, 1);
    *lease = (Lease){.path = g_strdup(path), .link.data = lease};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    g_queue_push_tail_link(&leases->open, &lease->link);
    return lease;
}

void leases_flush(Leases *leases, Lease *lease)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    lease->flushed = g_get_monotonic_time();
}

void leases_end(Leases *leases, Lease *lease)
{
    g_autofree Lease *ended = lease;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    g_queue_unlink(&leases->open, &ended->link);
    g_cond_broadcast(&leases->ended);
    g_free(ended->path);
}

/* The rest of the lease's path if it is at or below `path`, else NULL. */
static const char *below(const Lease *lease, const char *path)
{
    if (!lease->path || (*path && !text_is_within(lease->path, path)))
        return NULL;
    return lease->path + strlen(path);
}

void leases_move(Leases *leases, const char *from, const char *to)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    for (const GList *link = leases->open.head; link; link = link->next) {
        Lease *lease = link->data;
        const char *rest = below(lease, from);
        if (!rest)
            continue;
        g_autofree char *old = lease->path;
        lease->path = to ? g_strconcat(to, rest, NULL) : NULL;
    }
}

bool leases_cover(Leases *leases, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&leases->lock);
    for (const GList *link = leases->open.head; link; link = link->next)
        if (below(link->data, path))
            return true;
    return false;
}

static gint64 last_flush(const Leases *leases, const char *folder)
{
    gint64 last = 0;
    for (const GList *link = leases->open.head; link; link = link->next)
        if (below(link->data, folder))
            last = MAX(last, ((const Lease *)link->data)->flushed);
    return last;
}

GPtrArray *leases_names(Leases *leases, const char *folder)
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
