#include "store/local/own_changes.h"

#include "base/time.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define KEY_SIZE 40

/* By text. When `young` is full, it takes the place of `old`. */
typedef struct {
    GHashTable *young, *old;
    GDestroyNotify drop;
} Recent;

/* Each ctime from `first` to `last` is of our own making, and stands for `first`. */
typedef struct {
    int64_t first, last;
    unsigned under_way; /* While there are any, so is each later one. */
} Relinks;

static GMutex lock; /* Guards both tables. */
static Recent relinks = {.drop = g_free};
static Recent fallbacks = {.drop = (GDestroyNotify)blob_unref};

static void *recent_find(const Recent *recent, const char *key)
{
    void *found = recent->young ? g_hash_table_lookup(recent->young, key) : NULL;
    return found || !recent->old ? found : g_hash_table_lookup(recent->old, key);
}

/* Takes `value`. Returns NULL, or a table that the caller must unref. */
static GHashTable *recent_put(Recent *recent, const char *key, void *value)
{
    GHashTable *retired = NULL;
    if (!recent->young || g_hash_table_size(recent->young) >= LOCAL_HISTORY) {
        retired = recent->old;
        recent->old = recent->young;
        recent->young = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, recent->drop);
    }
    g_hash_table_insert(recent->young, g_strdup(key), value);
    return retired;
}

static Relinks *find_relinks(const struct stat *status, char key[KEY_SIZE])
{
    g_snprintf(key, KEY_SIZE, "%" PRIx64 ":%" PRIx64, (uint64_t)status->st_dev,
               (uint64_t)status->st_ino);
    return recent_find(&relinks, key);
}

static bool covers(const Relinks *known, int64_t time)
{
    return known && time >= known->first && (known->under_way || time <= known->last);
}

int local_relink_begin(const char *path)
{
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return fd;
    char key[KEY_SIZE];
    int64_t time = nanoseconds(&status.st_ctim);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const Relinks *known = find_relinks(&status, key);
    Relinks now = covers(known, time) ? *known : (Relinks){time, time, 0};
    now.under_way++;
    GHashTable *retired = recent_put(&relinks, key, g_memdup2(&now, sizeof now));
    g_clear_pointer(&retired, g_hash_table_unref);
    return fd;
}

void local_relink_end(int ticket)
{
    if (ticket < 0)
        return;
    struct stat status;
    if (fstat(ticket, &status) == 0) {
        char key[KEY_SIZE];
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
        Relinks *known = find_relinks(&status, key);
        if (known && known->under_way) {
            known->last = MAX(known->last, nanoseconds(&status.st_ctim));
            known->under_way--;
        }
    }
    close(ticket);
}

int64_t local_change_time(const struct stat *status)
{
    char key[KEY_SIZE];
    int64_t time = nanoseconds(&status->st_ctim);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const Relinks *known = relinks.young ? find_relinks(status, key) : NULL;
    return covers(known, time) ? known->first : time;
}

void local_set_fallback(const char *version, Blob *fallback)
{
    g_mutex_lock(&lock);
    g_autoptr(GHashTable) retired = recent_find(&fallbacks, version)
                                        ? NULL
                                        : recent_put(&fallbacks, version, blob_ref(fallback));
    g_mutex_unlock(&lock);
}

Blob *local_get_fallback(const char *version)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    Blob *fallback = recent_find(&fallbacks, version);
    return fallback ? blob_ref(fallback) : NULL;
}

void local_clear_fallbacks(void)
{
    g_mutex_lock(&lock);
    g_autoptr(GHashTable) young = g_steal_pointer(&fallbacks.young);
    g_autoptr(GHashTable) old = g_steal_pointer(&fallbacks.old);
    g_mutex_unlock(&lock);
}
