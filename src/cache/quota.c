/*
 * The file "usage" holds a count of bytes and its checksum, eight bytes each, and is guarded by
 * flock() on the folder. Bytes are counted before they are written, so a crash or a deleted file
 * only makes the count too high. When it reaches the limit or is damaged, the files are measured.
 */
#include "cache/quota.h"

#include "base/request.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#define COUNT_FILE "usage"
#define SUFFIX ".ckc"
#define KEY_DIGITS 32
#define GIB (UINT64_C(1) << 30)
#define LOCK_WAIT (2 * G_TIME_SPAN_SECOND)
/* Only this many of the oldest files are kept in mind, however many there are. */
#define CANDIDATES 16384U

typedef struct {
    FileName name;
    int64_t used_at;
    uint64_t bytes;
} File;

FileName quota_file_name(CacheKey key)
{
    FileName name;
    g_snprintf(name.text, sizeof name.text, "%016" PRIx64 "%016" PRIx64 SUFFIX, key.high, key.low);
    return name;
}

/* Negative if the disk is fuller than we would make it. */
static int64_t headroom(int folder_fd)
{
    struct statvfs disk;
    if (fstatvfs(folder_fd, &disk) != 0 || disk.f_blocks == 0)
        return INT64_MAX / 2; /* It does not say, so a failing write will have to. */
    uint64_t reserve = MIN((uint64_t)disk.f_blocks * disk.f_frsize / 20, GIB);
    return (int64_t)((uint64_t)disk.f_bavail * disk.f_frsize - reserve);
}

/* Also leaves a margin for what other mounts have claimed but not yet written. */
static void set_limit(int folder_fd, Reservation *claim)
{
    int64_t possible = (int64_t)claim->used + headroom(folder_fd);
    uint64_t share = (uint64_t)MAX(possible, 0) / (claim->takes_half ? 2 : 1);
    claim->limit = MIN(claim->capacity - claim->capacity / 16, share);
}

static int compare_age(const void *a, const void *b)
{
    int64_t left = ((const File *)a)->used_at, right = ((const File *)b)->used_at;
    return (left > right) - (left < right);
}

static void keep_oldest(GArray *files)
{
    g_array_sort(files, compare_age);
    g_array_set_size(files, MIN(files->len, CANDIDATES));
}

static uint64_t measure(DIR *dir, GArray *oldest)
{
    uint64_t total = 0;
    rewinddir(dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const char *name = entry->d_name;
        struct stat info;
        if (strspn(name, "0123456789abcdef") != KEY_DIGITS ||
            !g_str_equal(name + KEY_DIGITS, SUFFIX) ||
            fstatat(dirfd(dir), name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
            continue;
        File file = {.used_at = info.st_mtim.tv_sec * G_USEC_PER_SEC + info.st_mtim.tv_nsec / 1000,
                     .bytes = (uint64_t)info.st_blocks * 512};
        g_strlcpy(file.name.text, name, sizeof file.name.text);
        total += file.bytes;
        g_array_append_val(oldest, file);
        if (oldest->len == 2 * CANDIDATES)
            keep_oldest(oldest);
    }
    keep_oldest(oldest);
    return total;
}

/* Frees more than is needed now, so that measuring stays rare. True if it should be run again. */
static bool evict(DIR *dir, Reservation *claim)
{
    g_autoptr(GArray) oldest = g_array_new(FALSE, FALSE, sizeof(File));
    claim->used = measure(dir, oldest) + claim->unwritten;
    set_limit(dirfd(dir), claim);
    uint64_t target = claim->limit - MIN(claim->limit / 8, GIB);
    guint removed = 0;
    for (guint i = 0; i < oldest->len && claim->used + claim->wanted > target; i++) {
        const File *file = &g_array_index(oldest, File, i);
        if (unlinkat(dirfd(dir), file->name.text, 0) == 0) {
            claim->used -= file->bytes;
            removed++;
        }
    }
    return removed == CANDIDATES;
}

static bool claim_locked(DIR *dir, int count_fd, Reservation *claim)
{
    uint64_t record[2] = {0};
    bool sound = pread(count_fd, record, sizeof record, 0) == sizeof record &&
                 record[1] == XXH3_64bits(record, sizeof record[0]);
    claim->used = sound ? record[0] : 0;
    set_limit(dirfd(dir), claim);
    bool crowded = !sound || claim->used + claim->wanted > claim->limit;
    while (crowded)
        crowded = evict(dir, claim);

    bool granted = claim->used + claim->wanted <= claim->limit;
    record[0] = claim->used + (granted ? claim->wanted : 0);
    record[1] = XXH3_64bits(record, sizeof record[0]);
    if (pwrite(count_fd, record, sizeof record, 0) != sizeof record)
        return false;
    errno = ENOSPC;
    return granted;
}

/* The wait is bounded, because the holder may be a process that someone has suspended. */
static bool lock(int fd)
{
    gint64 deadline = g_get_monotonic_time() + LOCK_WAIT;
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return true; /* This filesystem has no locks; the count may then drift for a while. */
        if (g_get_monotonic_time() > deadline || !context_sleep(G_TIME_SPAN_MILLISECOND)) {
            errno = EBUSY;
            return false;
        }
    }
    return true;
}

bool quota_claim(int folder_fd, Reservation *claim)
{
    int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    DIR *dir = fdopendir(fd);
    if (!dir) {
        close(fd);
        return false;
    }
    int count_fd =
        lock(fd) ? openat(fd, COUNT_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600) : -1;
    bool granted = count_fd >= 0 && claim_locked(dir, count_fd, claim);
    int number = errno;
    if (count_fd >= 0)
        close(count_fd);
    closedir(dir);
    errno = number;
    return granted;
}
