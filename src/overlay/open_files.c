#include "overlay/open_files.h"

#include "base/path.h"

#define RELEASE_DELAY (100 * G_TIME_SPAN_MILLISECOND)

struct OpenWriter {
    char *path;
    gint64 flushed;
    GList link;
};

struct OpenFiles {
    GMutex lock; /* Guards the queue and its writers. */
    GCond ended;
    GQueue open;
};

OpenFiles *open_files_new(void)
{
    OpenFiles *open_files = g_new0(OpenFiles, 1);
    g_mutex_init(&open_files->lock);
    g_cond_init(&open_files->ended);
    return open_files;
}

void open_files_free(OpenFiles *open_files)
{
    while (open_files->open.head)
        open_files_end(open_files, open_files->open.head->data);
    g_cond_clear(&open_files->ended);
    g_mutex_clear(&open_files->lock);
    g_free(open_files);
}

OpenWriter *open_files_take(OpenFiles *open_files, const char *path)
{
    OpenWriter *writer = g_new(OpenWriter, 1);
    *writer = (OpenWriter){.path = g_strdup(path), .link.data = writer};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    g_queue_push_tail_link(&open_files->open, &writer->link);
    return writer;
}

void open_files_flush(OpenFiles *open_files, OpenWriter *writer)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    writer->flushed = g_get_monotonic_time();
}

void open_files_end(OpenFiles *open_files, OpenWriter *writer)
{
    g_autofree OpenWriter *ended = writer;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    g_queue_unlink(&open_files->open, &ended->link);
    g_cond_broadcast(&open_files->ended);
    g_free(ended->path);
}

/* The rest of the writer's path if it is at or below `path`, else NULL. */
static const char *below(const OpenWriter *writer, const char *path)
{
    if (!writer->path || (*path && !path_is_within(writer->path, path)))
        return NULL;
    return writer->path + strlen(path);
}

void open_files_move(OpenFiles *open_files, const char *from, const char *to)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    for (const GList *link = open_files->open.head; link; link = link->next) {
        OpenWriter *writer = link->data;
        const char *rest = below(writer, from);
        if (!rest)
            continue;
        g_autofree char *old = writer->path;
        writer->path = to ? g_strconcat(to, rest, NULL) : NULL;
    }
}

bool open_files_cover(OpenFiles *open_files, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    for (const GList *link = open_files->open.head; link; link = link->next)
        if (below(link->data, path))
            return true;
    return false;
}

static gint64 last_flush(const OpenFiles *open_files, const char *folder)
{
    gint64 last = 0;
    for (const GList *link = open_files->open.head; link; link = link->next)
        if (below(link->data, folder))
            last = MAX(last, ((const OpenWriter *)link->data)->flushed);
    return last;
}

GPtrArray *open_files_names(OpenFiles *open_files, const char *folder)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    gint64 now = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&open_files->lock);
    for (gint64 end; (end = MIN(last_flush(open_files, folder), now) + RELEASE_DELAY) > now;)
        if (!g_cond_wait_until(&open_files->ended, &open_files->lock, end))
            break;
    for (const GList *link = open_files->open.head; link; link = link->next) {
        const char *rest = below(link->data, folder);
        if (!rest || !*rest)
            continue;
        rest += *rest == '/';
        g_ptr_array_add(names, g_strndup(rest, strcspn(rest, "/")));
    }
    return names;
}
