#include "fuse/alias/link_reads.h"

/* Most threads never come back, so old records are removed now and then. */
#define LIFETIME (10 * G_TIME_SPAN_MINUTE)

struct LinkReads {
    GMutex lock;         /* Guards the fields below. */
    GHashTable *threads; /* Thread -> LinkRead. */
    gint64 tidied;
};

void link_read_free(LinkRead *read)
{
    g_free(read->link);
    g_free(read->target);
    g_free(read->current);
    g_free(read->retried);
    g_free(read);
}

LinkReads *link_reads_new(void)
{
    LinkReads *reads = g_new0(LinkReads, 1);
    g_mutex_init(&reads->lock);
    reads->threads = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)link_read_free);
    return reads;
}

void link_reads_free(LinkReads *reads)
{
    g_hash_table_unref(reads->threads);
    g_mutex_clear(&reads->lock);
    g_free(reads);
}

static gboolean is_old(G_GNUC_UNUSED void *thread, void *read, void *reads)
{
    return ((LinkRead *)read)->time < ((LinkReads *)reads)->tidied;
}

void link_reads_note(LinkReads *reads, pid_t thread, const char *link, const char *target,
                     const char *current)
{
    gint64 now = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reads->lock);
    if (now - reads->tidied > LIFETIME) {
        g_hash_table_foreach_remove(reads->threads, is_old, reads);
        reads->tidied = now;
    }
    LinkRead *earlier = g_hash_table_lookup(reads->threads, GINT_TO_POINTER(thread));
    bool is_same = earlier && g_str_equal(earlier->link, link);
    /* The second walk may pass another alias on its way to this one. */
    if (earlier && earlier->retried && !earlier->is_confirmed && !is_same)
        return;
    char *retried = is_same ? g_steal_pointer(&earlier->retried) : NULL;
    LinkRead read = {g_strdup(link),
                     g_strdup(target),
                     g_strdup(current),
                     retried,
                     retried && earlier->is_open,
                     retried != NULL,
                     now};
    g_hash_table_insert(reads->threads, GINT_TO_POINTER(thread), g_memdup2(&read, sizeof read));
}

char *link_reads_opening(LinkReads *reads, pid_t thread, const char *link)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reads->lock);
    const LinkRead *read = g_hash_table_lookup(reads->threads, GINT_TO_POINTER(thread));
    return read && read->is_open && !read->is_confirmed && g_str_equal(read->link, link)
               ? g_strdup(read->retried)
               : NULL;
}

LinkRead *link_reads_take(LinkReads *reads, pid_t thread)
{
    void *read = NULL;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reads->lock);
    g_hash_table_steal_extended(reads->threads, GINT_TO_POINTER(thread), NULL, &read);
    return read;
}

void link_reads_forget(LinkReads *reads, pid_t thread)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reads->lock);
    g_hash_table_remove(reads->threads, GINT_TO_POINTER(thread));
}

void link_reads_retry(LinkReads *reads, pid_t thread, LinkRead *read, const char *name,
                      bool is_open)
{
    g_autofree char *earlier = read->retried;
    read->retried = g_strdup(name);
    read->is_open = is_open;
    read->is_confirmed = false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reads->lock);
    g_hash_table_insert(reads->threads, GINT_TO_POINTER(thread), read);
}
