#include "cache/directory.h"

#include "base/error.h"
#include "base/log.h"
#include "cache/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

/* A change to the layout of any file takes a new name. */
#define VERSION_FOLDER "ckptfs-v1"
#define LARGEST_DEFAULT (UINT64_C(100) << 30)
#define SMALLEST_CAPACITY (INT64_C(1) << 20)
/* Space is claimed this much at a time, so that most writes take no lock between processes. */
#define LARGEST_LEASE (UINT64_C(16) << 20)
#define DISK_BLOCK 4096
#define REST_AFTER_FAILURE (2 * G_TIME_SPAN_SECOND)
#define TOUCH_INTERVAL (250 * G_TIME_SPAN_MILLISECOND)
#define TOUCH_SLOTS 512
#define FILE_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

struct CacheDir {
    char *path;
    int fd; /* -1 if it cannot be used. */
    uint64_t capacity;
    bool takes_half; /* As in Reservation. */
    _Atomic uint64_t room;
    _Atomic uint64_t writing;              /* Bytes that are on their way to the disk. */
    _Atomic gint64 resting_until;          /* 0 unless the last write failed. */
    _Atomic uint64_t touched[TOUCH_SLOTS]; /* Which files' times were set a moment ago. */
    GMutex lock;                           /* Guards what follows. Held while evicting. */
    uint64_t lease;                        /* Bytes claimed and not yet spent. */
    uint64_t limit;
};

/* Checksums catch accidents, not forgery, so the folder must be one that only we can write to. */
static bool make_private(int fd, GError **error)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || info.st_uid != geteuid())
        return fail(error, CKPT_ERROR_DENIED, VERSION_FOLDER " belongs to another user");
    if ((info.st_mode & 077) && fchmod(fd, 0700) != 0)
        return fail(error, CKPT_ERROR_DENIED, VERSION_FOLDER " cannot be made private");
    return true;
}

static int open_private(const char *path, GError **error)
{
    struct stat info;
    if (stat(path, &info) == 0 && info.st_uid != geteuid() && info.st_uid != 0) {
        g_set_error_literal(error, CKPT_ERROR, CKPT_ERROR_DENIED, "it belongs to another user");
        return -1;
    }
    g_autofree char *inner = g_build_filename(path, VERSION_FOLDER, NULL);
    int fd = g_mkdir_with_parents(inner, 0700) == 0
                 ? open(inner, O_RDONLY | O_DIRECTORY | FILE_FLAGS)
                 : -1;
    if (fd < 0) {
        g_set_error_literal(error, CKPT_ERROR, CKPT_ERROR_IO, g_strerror(errno));
    } else if (!make_private(fd, error)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* If the folder has been deleted, puts a new one behind the same descriptor. */
static void restore(CacheDir *folder)
{
    struct stat info;
    if (fstat(folder->fd, &info) == 0 && info.st_nlink > 0)
        return;
    int fd = open_private(folder->path, NULL);
    if (fd >= 0) {
        dup3(fd, folder->fd, O_CLOEXEC);
        close(fd);
    }
}

static void note_failure(CacheDir *folder, int number)
{
    folder->room = 0;
    if (!atomic_exchange(&folder->resting_until, g_get_monotonic_time() + REST_AFTER_FAILURE))
        log_warning("cannot write to the cache in %s (%s), so reads will be slower; "
                    "free some space or choose another --cache-dir",
                    folder->path, g_strerror(number));
}

CacheDir *cache_dir_open(const char *path, int64_t capacity)
{
    CacheDir *folder = g_new0(CacheDir, 1);
    g_mutex_init(&folder->lock);
    folder->fd = -1;
    folder->path = path ? g_canonicalize_filename(path, NULL)
                        : g_build_filename(g_get_user_cache_dir(), "ckptfs", NULL);
    if (capacity >= 0 && capacity < SMALLEST_CAPACITY)
        return folder;
    g_autoptr(GError) error = NULL;
    folder->fd = open_private(folder->path, &error);
    if (folder->fd < 0) {
        log_warning("cannot keep a cache in %s (%s), so reads will be slower; "
                    "choose another --cache-dir",
                    folder->path, error->message);
        return folder;
    }
    folder->capacity = capacity < 0 ? LARGEST_DEFAULT : (uint64_t)capacity;
    folder->takes_half = capacity < 0;
    Reservation claim = {.capacity = folder->capacity, .takes_half = folder->takes_half};
    if (quota_claim(folder->fd, &claim))
        folder->room = folder->limit = claim.limit;
    else
        note_failure(folder, errno);
    return folder;
}

void cache_dir_close(CacheDir *folder)
{
    if (folder->fd >= 0)
        close(folder->fd);
    g_mutex_clear(&folder->lock);
    g_free(folder->path);
    g_free(folder);
}

uint64_t cache_dir_room(CacheDir *folder)
{
    return folder->room;
}

uint64_t cache_dir_used(CacheDir *folder)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&folder->lock);
    Reservation claim = {.capacity = INT64_MAX, .unwritten = folder->writing + folder->lease};
    if (folder->fd >= 0)
        quota_claim(folder->fd, &claim);
    return claim.used - MIN(claim.used, folder->lease);
}

const char *cache_dir_path(const CacheDir *folder)
{
    return folder->path;
}

int cache_dir_peek(CacheDir *folder, CacheKey key)
{
    return folder->fd < 0 ? -1
                          : openat(folder->fd, quota_file_name(key).text, O_RDONLY | FILE_FLAGS);
}

int cache_dir_use(CacheDir *folder, CacheKey key)
{
    int fd = cache_dir_peek(folder, key);
    uint64_t mark = key.high + (uint64_t)(g_get_monotonic_time() / TOUCH_INTERVAL);
    if (fd >= 0 && atomic_exchange(&folder->touched[key.low % TOUCH_SLOTS], mark) != mark)
        futimens(fd, NULL);
    return fd;
}

/* Sets errno. On success the bytes count as `writing`, and *limit is the room at present. */
static bool spend(CacheDir *folder, uint64_t bytes, uint64_t *limit)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&folder->lock);
    if (g_get_monotonic_time() < folder->resting_until) {
        errno = EBUSY; /* It failed for the thread that had the lock before us. */
        return false;
    }
    if (folder->lease < bytes) {
        restore(folder);
        uint64_t lease = MAX(bytes, MIN(folder->limit / 64, LARGEST_LEASE));
        Reservation claim = {.capacity = folder->capacity,
                             .takes_half = folder->takes_half,
                             .wanted = lease,
                             .unwritten = folder->writing + folder->lease};
        bool granted = quota_claim(folder->fd, &claim);
        folder->limit = claim.limit;
        if (!granted)
            return false;
        folder->lease += lease;
    }
    folder->lease -= bytes;
    folder->writing += bytes;
    *limit = folder->limit;
    return true;
}

static int create(CacheDir *folder, CacheKey key)
{
    return openat(folder->fd, quota_file_name(key).text, O_WRONLY | O_CREAT | FILE_FLAGS, 0600);
}

/* Returns 0 or an errno. */
static int write_extents(CacheDir *folder, CacheKey key, const PageRange *extents, size_t count)
{
    int fd = create(folder, key);
    if (fd < 0 && errno == ENOENT) {
        restore(folder);
        fd = create(folder, key);
    }
    if (fd < 0)
        return errno;
    int number = 0;
    for (const PageRange *extent = extents; extent < extents + count && !number; extent++) {
        ssize_t written = pwrite(fd, extent->bytes, extent->len, (off_t)extent->offset);
        if (written != (ssize_t)extent->len)
            number = written < 0 ? errno : ENOSPC;
    }
    close(fd);
    return number;
}

bool cache_dir_write(CacheDir *folder, CacheKey key, const PageRange *extents, size_t count)
{
    uint64_t bytes = 0, limit;
    for (size_t i = 0; i < count; i++)
        bytes += (extents[i].len + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
    /* One write never empties the cache. */
    uint64_t room = folder->room;
    room = room ? MAX(room, (uint64_t)SMALLEST_CAPACITY) : folder->capacity;
    if (folder->fd < 0 || bytes > room / 2 || g_get_monotonic_time() < folder->resting_until)
        return false;
    if (!spend(folder, bytes, &limit)) {
        note_failure(folder, errno);
        return false;
    }
    int number = write_extents(folder, key, extents, count);
    folder->writing -= bytes;
    if (number) {
        note_failure(folder, number);
        return false;
    }
    folder->resting_until = 0;
    folder->room = limit;
    return true;
}

void cache_dir_remove(CacheDir *folder, CacheKey key)
{
    unlinkat(folder->fd, quota_file_name(key).text, 0);
}
