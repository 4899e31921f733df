#include "fuse/locks.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define RELEASE_DELAY G_TIME_SPAN_SECOND

typedef struct {
    dev_t device; /* 0, with the mount's own number as the inode, if the file is not local. */
    ino_t inode;
} FileId;

typedef struct {
    FileId file;
    uint64_t handle, owner;
    bool is_flock;
    int fd;
    gint64 flushed;
} Holder;

struct Locks {
    GMutex lock; /* Guards the array. */
    GArray *holders;
};

static void holder_clear(void *holder)
{
    close(((Holder *)holder)->fd);
}

Locks *locks_new(void)
{
    Locks *locks = g_new(Locks, 1);
    g_mutex_init(&locks->lock);
    locks->holders = g_array_new(FALSE, FALSE, sizeof(Holder));
    g_array_set_clear_func(locks->holders, holder_clear);
    return locks;
}

void locks_free(Locks *locks)
{
    g_array_unref(locks->holders);
    g_mutex_clear(&locks->lock);
    g_free(locks);
}

static FileId identify(const Locker *locker)
{
    struct stat status;
    return locker->fd >= 0 && fstat(locker->fd, &status) == 0
               ? (FileId){status.st_dev, status.st_ino}
               : (FileId){0, locker->ino};
}

/* NULL if the holder at `index` is of another file. */
static Holder *holder_of(const Locks *locks, guint index, FileId file)
{
    Holder *holder = &g_array_index(locks->holders, Holder, index);
    return holder->file.device == file.device && holder->file.inode == file.inode ? holder : NULL;
}

/* A process may lock for reading through one descriptor and for writing through another. */
static int reopen(int fd, bool is_flock)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    int own = is_flock ? -1 : open(path, O_RDWR | O_CLOEXEC);
    return own >= 0 ? own : open(path, (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
}

/* The owner's descriptor, or -1 with errno set. */
static int find_descriptor(Locks *locks, const Locker *locker, bool is_flock)
{
    Holder new = {identify(locker), locker->handle, locker->owner, is_flock, locker->fd, 0};
    for (guint i = 0; i < locks->holders->len; i++) {
        const Holder *holder = holder_of(locks, i, new.file);
        if (holder && holder->owner == locker->owner && holder->is_flock == is_flock)
            return holder->fd;
        if (holder && new.fd < 0)
            new.fd = holder->fd;
    }
    new.fd = new.fd >= 0 ? reopen(new.fd, is_flock) : memfd_create("lock", MFD_CLOEXEC);
    if (new.fd >= 0)
        g_array_append_val(locks->holders, new);
    return new.fd;
}

int locks_flock(Locks *locks, const Locker *locker, int operation)
{
    g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&locks->lock);
    int fd = find_descriptor(locks, locker, true);
    return fd >= 0 && flock(fd, operation | LOCK_NB) == 0 ? 0 : errno;
}

int locks_fcntl(Locks *locks, const Locker *locker, int command, struct flock *range)
{
    g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&locks->lock);
    int fd = find_descriptor(locks, locker, false);
    range->l_pid = 0;
    return fd >= 0 && fcntl(fd, command, range) == 0 ? 0 : errno;
}

void locks_flush(Locks *locks, const Locker *locker)
{
    g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&locks->lock);
    FileId file = locks->holders->len ? identify(locker) : (FileId){0};
    for (guint i = locks->holders->len; i-- > 0;) {
        Holder *holder = holder_of(locks, i, file);
        if (holder && holder->owner == locker->owner && !holder->is_flock)
            g_array_remove_index_fast(locks->holders, i);
        else if (holder && holder->handle == locker->handle)
            holder->flushed = g_get_monotonic_time();
    }
}

void locks_release(Locks *locks, uint64_t handle)
{
    g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&locks->lock);
    for (guint i = locks->holders->len; i-- > 0;)
        if (g_array_index(locks->holders, Holder, i).handle == handle)
            g_array_remove_index_fast(locks->holders, i);
}

bool locks_may_be_released(Locks *locks, const Locker *locker)
{
    g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&locks->lock);
    FileId file = identify(locker);
    for (guint i = 0; i < locks->holders->len; i++) {
        const Holder *holder = holder_of(locks, i, file);
        if (holder && holder->flushed && g_get_monotonic_time() - holder->flushed < RELEASE_DELAY)
            return true;
    }
    return false;
}
