#include "store/local/blob.h"

#include "base/time.h"
#include "store/local/dir.h"
#include "store/local/own_changes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#define MAX_IDLE_DESCRIPTORS 128
/* An open descriptor keeps a deleted checkpoint's disk space from being freed. */
#define MAX_IDLE_TIME (2 * G_TIME_SPAN_SECOND)

typedef struct {
    Blob base; /* Its name is the path, unless it is held. */
    char *version;
    bool is_held;           /* It is its own user, so its descriptor stays open. */
    Blob *_Atomic fallback; /* Set once, by a read that finds the file evicted. */
    /* Guarded by lock; fd and opened stay as they are while there are users. */
    int fd;
    struct stat opened;
    unsigned users;
    gint64 idle_since;
    GList link; /* In idle while it has a descriptor and no user. */
} LocalBlob;

static GMutex lock;
static GQueue idle; /* Longest idle first. */
static bool is_closing;

/* Closing a deleted file frees its blocks, which can be slow, so it is done without the lock. */
static void close_longest_idle(void)
{
    LocalBlob *blob = g_queue_pop_head_link(&idle)->data;
    int fd = blob->fd;
    blob->fd = -1;
    g_mutex_unlock(&lock);
    close(fd);
    g_mutex_lock(&lock);
}

static void *close_idle(G_GNUC_UNUSED void *unused)
{
    g_mutex_lock(&lock);
    while (idle.head) {
        const LocalBlob *oldest = idle.head->data;
        gint64 left = oldest->idle_since + MAX_IDLE_TIME - g_get_monotonic_time();
        if (left <= 0) {
            close_longest_idle();
            continue;
        }
        g_mutex_unlock(&lock);
        g_usleep((gulong)left);
        g_mutex_lock(&lock);
    }
    is_closing = false;
    g_mutex_unlock(&lock);
    return NULL;
}

static bool fail_changed(const LocalBlob *blob, GError **error)
{
    return fail(error, CKPT_ERROR_STALE, "%s: changed while it was being read; open it again",
                blob->base.name);
}

static bool join_users(LocalBlob *blob)
{
    if (blob->fd < 0)
        return false;
    if (blob->users++ == 0)
        g_queue_unlink(&idle, &blob->link);
    return true;
}

static bool acquire(LocalBlob *blob, GError **error)
{
    g_mutex_lock(&lock);
    bool is_open = join_users(blob);
    g_mutex_unlock(&lock);
    if (is_open)
        return true;

    int fd = open(blob->base.name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, errno, blob->base.name);
        return false;
    }
    struct stat status;
    char version[LOCAL_VERSION_SIZE] = "";
    if (fstat(fd, &status) == 0)
        local_version(&status, version);
    if (!g_str_equal(version, blob->version)) {
        close(fd);
        return fail_changed(blob, error);
    }

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (join_users(blob)) {
        close(fd);
    } else {
        blob->fd = fd;
        blob->opened = status;
        blob->users = 1;
    }
    return true;
}

static void release(LocalBlob *blob)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (--blob->users > 0)
        return;
    blob->idle_since = g_get_monotonic_time();
    g_queue_push_tail_link(&idle, &blob->link);
    if (!is_closing)
        g_thread_unref(g_thread_new("local-close", close_idle, NULL));
    is_closing = true;
    if (idle.length > MAX_IDLE_DESCRIPTORS)
        close_longest_idle();
}

/* A new ctime alone betrays a copy that restored the mtime, unless a link or chmod explains it. */
static bool is_unchanged(const LocalBlob *blob)
{
    const struct stat *then = &blob->opened;
    struct stat now;
    return fstat(blob->fd, &now) == 0 && now.st_size == then->st_size &&
           nanoseconds(&now.st_mtim) == nanoseconds(&then->st_mtim) &&
           (blob->is_held || nanoseconds(&now.st_ctim) == nanoseconds(&then->st_ctim) ||
            local_change_time(&now) == local_change_time(then) || now.st_nlink != then->st_nlink ||
            now.st_mode != then->st_mode);
}

static bool read_unchanged(const LocalBlob *blob, char *buf, size_t len, uint64_t offset,
                           GError **error)
{
    while (len > 0) {
        ssize_t count = pread(blob->fd, buf, len, (off_t)offset);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0) {
            error_set_errno(error, errno, blob->base.name);
            return false;
        }
        if (count == 0)
            return fail_changed(blob, error);
        buf += count;
        offset += (size_t)count;
        len -= (size_t)count;
    }
    /* A write sets the time before it changes a byte, so looking afterwards is enough. */
    return is_unchanged(blob) || fail_changed(blob, error);
}

static bool read_file(LocalBlob *blob, void *buf, size_t len, uint64_t offset, GError **error)
{
    if (!acquire(blob, error))
        return false;
    bool ok = read_unchanged(blob, buf, len, offset, error);
    release(blob);
    return ok;
}

static bool find_fallback(LocalBlob *blob)
{
    Blob *fallback = local_get_fallback(blob->version), *none = NULL;
    if (fallback && !atomic_compare_exchange_strong(&blob->fallback, &none, fallback))
        blob_unref(fallback);
    return blob->fallback != NULL;
}

static bool local_blob_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    LocalBlob *blob = (LocalBlob *)self;
    if (!blob->fallback) {
        g_autoptr(GError) failure = NULL;
        if (read_file(blob, buf, len, offset, &failure))
            return true;
        if (!error_is(failure, CKPT_ERROR_STALE) || !find_fallback(blob))
            return error_propagate(error, &failure);
    }
    return blob_read(blob->fallback, buf, len, offset, error);
}

static void local_blob_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Blob *fallback = ((LocalBlob *)self)->fallback;
    if (fallback)
        blob_prefetch(fallback, len, offset);
}

static void local_blob_destroy(Blob *self)
{
    LocalBlob *blob = (LocalBlob *)self;
    g_mutex_lock(&lock);
    int fd = blob->fd;
    if (fd >= 0 && !blob->is_held)
        g_queue_unlink(&idle, &blob->link);
    g_mutex_unlock(&lock);
    if (fd >= 0)
        close(fd);
    blob_unref(blob->fallback);
    g_free(blob->version);
}

Blob *local_blob_new(const char *path, const Entry *entry)
{
    static const BlobOps ops = {
        .read = local_blob_read, .prefetch = local_blob_prefetch, .destroy = local_blob_destroy};
    g_autofree char *id = g_strconcat(path, "@", entry->version, NULL);
    LocalBlob *blob = blob_new(sizeof *blob, &ops, entry->size, path, id);
    blob->version = g_strdup(entry->version);
    blob->fd = -1;
    blob->link.data = blob;
    return &blob->base;
}

Blob *local_blob_open(const char *path, const char *name, const struct stat *status, GError **error)
{
    char version[LOCAL_VERSION_SIZE];
    local_content_version(status, version);
    g_autoptr(Blob) self =
        local_blob_new(name, &(Entry){.size = (uint64_t)status->st_size, .version = version});
    LocalBlob *blob = (LocalBlob *)self;
    blob->is_held = true;
    blob->users = 1;
    blob->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (blob->fd < 0 || fstat(blob->fd, &blob->opened) != 0) {
        error_set_errno(error, errno, name);
        return NULL;
    }
    local_content_version(&blob->opened, version);
    return g_str_equal(version, blob->version) || fail_changed(blob, error) ? g_steal_pointer(&self)
                                                                            : NULL;
}
