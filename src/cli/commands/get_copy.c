#include "cli/commands/get_copy.h"

#include "base/request.h"
#include "base/time.h"
#include "readahead/readahead.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK ((size_t)1 << 20)
/* The starts of this many files are asked for early, so that small ones cost no round trip each. */
#define FILES_AHEAD 16

typedef struct {
    Cache *cache;
    const Staging *staging;
    ProgressBar *progress;
    char *buf;
    uint64_t done, total;
} Copier;

CopyTotals copy_count(const GPtrArray *nodes)
{
    CopyTotals totals = {0};
    for (guint i = 0; i < nodes->len; i++) {
        const Blob *blob = ((const Node *)nodes->pdata[i])->blob;
        totals.files += blob != NULL;
        totals.bytes += blob ? blob->size : 0;
    }
    return totals;
}

static bool write_all(int fd, const char *bytes, size_t len)
{
    while (len > 0) {
        ssize_t count = write(fd, bytes, len);
        if (count < 0 && errno != EINTR)
            return false;
        bytes += MAX(count, 0);
        len -= (size_t)MAX(count, 0);
    }
    return true;
}

static bool copy_data(Copier *copier, const Node *file, Readahead *readahead, int fd,
                      GError **error)
{
    for (uint64_t at = 0; at < file->size; at += CHUNK) {
        size_t len = MIN(CHUNK, file->size - at);
        readahead_note(readahead, len, at);
        if (!context_may_wait(error) || !blob_read(file->blob, copier->buf, len, at, error))
            return false;
        if (!write_all(fd, copier->buf, len))
            return staging_fail(copier->staging, error);
        /* Starts the disk on it now, so that the sync at the end is short. */
        sync_file_range(fd, (off_t)at, (off_t)len, SYNC_FILE_RANGE_WRITE);
        copier->done += len;
        progress_bar_update(copier->progress, copier->done, copier->total);
    }
    return true;
}

/* Sets the time, syncs and closes. Some filesystems can do neither of the first two for a folder.
 */
static bool finish(const Copier *copier, const Node *node, int fd, GError **error)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, time_to_timespec(node->mtime)};
    if (node->mtime > 0)
        futimens(fd, times);
    bool synced = fsync(fd) == 0 || errno == EINVAL || staging_fail(copier->staging, error);
    return close(fd) == 0 ? synced : synced && staging_fail(copier->staging, error);
}

static bool copy_file(Copier *copier, const Node *file, const char *path, GError **error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (file->mode & 0777) | 0400);
    if (fd < 0)
        return staging_fail(copier->staging, error);
    Readahead *readahead = readahead_new(file, copier->cache);
    bool copied = copy_data(copier, file, readahead, fd, error);
    readahead_free(readahead);
    if (copied)
        return finish(copier, file, fd, error);
    close(fd);
    return false;
}

static bool make(Copier *copier, const Node *node, GError **error)
{
    g_autofree char *path = g_build_filename(staging_path(copier->staging), node->name, NULL);
    if (node->blob)
        return copy_file(copier, node, path, error);
    int status =
        node->target ? symlink(node->target, path) : mkdir(path, (node->mode & 0777) | 0700);
    return status == 0 || staging_fail(copier->staging, error);
}

static bool finish_folder(const Copier *copier, const Node *folder, GError **error)
{
    g_autofree char *path = g_build_filename(staging_path(copier->staging), folder->name, NULL);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? staging_fail(copier->staging, error) : finish(copier, folder, fd, error);
}

bool copy_nodes(const GPtrArray *nodes, Cache *cache, const Staging *staging, ProgressBar *progress,
                GError **error)
{
    g_autofree char *buf = g_malloc(CHUNK);
    Copier copier = {cache, staging, progress, buf, .total = copy_count(nodes).bytes};
    const Node *const *all = (const Node *const *)nodes->pdata;
    for (guint i = 0, asked = 0; i < nodes->len; i++) {
        for (; asked < MIN(i + FILES_AHEAD, nodes->len); asked++)
            if (all[asked]->blob)
                blob_prefetch(all[asked]->blob, CHUNK, 0);
        if (!make(&copier, all[i], error))
            return false;
    }
    for (guint i = 0; i < nodes->len; i++)
        if (all[i]->kind == ENTRY_DIR && !finish_folder(&copier, all[i], error))
            return false;
    return context_may_wait(error);
}
