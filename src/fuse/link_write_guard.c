#include "fuse/link_write_guard.h"

#include "base/path.h"

#include <errno.h>

/* Most threads never come back, so old records are swept out now and then. */
#define SWEEP_INTERVAL (10 * G_TIME_SPAN_MINUTE)

typedef struct {
    char *target;
    enum { NOTED, RETRYING, CONFIRMED } state;
    gint64 noted;
} Follow;

struct LinkWriteGuard {
    GMutex lock;         /* Guards the fields below. */
    GHashTable *threads; /* Thread -> Follow. */
    gint64 swept;
};

static void follow_free(void *data)
{
    g_free(((Follow *)data)->target);
    g_free(data);
}

LinkWriteGuard *link_write_guard_new(void)
{
    LinkWriteGuard *guard = g_new0(LinkWriteGuard, 1);
    g_mutex_init(&guard->lock);
    guard->threads = g_hash_table_new_full(NULL, NULL, NULL, follow_free);
    return guard;
}

void link_write_guard_free(LinkWriteGuard *guard)
{
    g_hash_table_unref(guard->threads);
    g_mutex_clear(&guard->lock);
    g_free(guard);
}

static gboolean is_old(G_GNUC_UNUSED void *thread, void *follow, void *guard)
{
    return ((Follow *)follow)->noted < ((LinkWriteGuard *)guard)->swept;
}

void link_write_guard_note(LinkWriteGuard *guard, pid_t thread, const char *path,
                           const char *target)
{
    g_autofree char *folder = path_parent(path);
    Follow *follow = g_new(Follow, 1);
    *follow = (Follow){g_build_filename(folder, target, NULL), NOTED, g_get_monotonic_time()};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&guard->lock);
    if (follow->noted - guard->swept > SWEEP_INTERVAL) {
        g_hash_table_foreach_remove(guard->threads, is_old, guard);
        guard->swept = follow->noted;
    }
    const Follow *earlier = g_hash_table_lookup(guard->threads, GINT_TO_POINTER(thread));
    if (earlier && earlier->state != NOTED)
        follow->state = CONFIRMED;
    g_hash_table_insert(guard->threads, GINT_TO_POINTER(thread), follow);
}

void link_write_guard_forget(LinkWriteGuard *guard, pid_t thread)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&guard->lock);
    g_hash_table_remove(guard->threads, GINT_TO_POINTER(thread));
}

int link_write_guard_check(LinkWriteGuard *guard, pid_t thread, const char *path, const char *other)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&guard->lock);
    Follow *follow = g_hash_table_lookup(guard->threads, GINT_TO_POINTER(thread));
    bool is_target = follow && (path_is_within(path, follow->target) ||
                                (other && path_is_within(other, follow->target)));
    if (is_target && follow->state == NOTED) {
        follow->state = RETRYING;
        return ESTALE;
    }
    bool is_through = is_target && follow->state == CONFIRMED;
    g_hash_table_remove(guard->threads, GINT_TO_POINTER(thread));
    return is_through ? EROFS : 0;
}
