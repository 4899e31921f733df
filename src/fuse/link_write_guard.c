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
    LinkWriteGuard *follows = g_new0(LinkWriteGuard, 1);
    g_mutex_init(&follows->lock);
    follows->threads = g_hash_table_new_full(NULL, NULL, NULL, follow_free);
    return follows;
}

void link_write_guard_free(LinkWriteGuard *follows)
{
    g_hash_table_unref(follows->threads);
    g_mutex_clear(&follows->lock);
    g_free(follows);
}

static gboolean is_old(G_GNUC_UNUSED void *thread, void *follow, void *follows)
{
    return ((Follow *)follow)->noted < ((LinkWriteGuard *)follows)->swept;
}

void link_write_guard_note(LinkWriteGuard *follows, pid_t thread, const char *path,
                           const char *target)
{
    g_autofree char *folder = path_parent(path);
    Follow *follow = g_new(Follow, 1);
    *follow = (Follow){g_build_filename(folder, target, NULL), NOTED, g_get_monotonic_time()};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&follows->lock);
    if (follow->noted - follows->swept > SWEEP_INTERVAL) {
        g_hash_table_foreach_remove(follows->threads, is_old, follows);
        follows->swept = follow->noted;
    }
    const Follow *earlier = g_hash_table_lookup(follows->threads, GINT_TO_POINTER(thread));
    if (earlier && earlier->state != NOTED)
        follow->state = CONFIRMED;
    g_hash_table_insert(follows->threads, GINT_TO_POINTER(thread), follow);
}

void link_write_guard_forget(LinkWriteGuard *follows, pid_t thread)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&follows->lock);
    g_hash_table_remove(follows->threads, GINT_TO_POINTER(thread));
}

int link_write_guard_check(LinkWriteGuard *follows, pid_t thread, const char *path,
                           const char *other)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&follows->lock);
    Follow *follow = g_hash_table_lookup(follows->threads, GINT_TO_POINTER(thread));
    bool is_target = follow && (path_is_within(path, follow->target) ||
                                (other && path_is_within(other, follow->target)));
    if (is_target && follow->state == NOTED) {
        follow->state = RETRYING;
        return ESTALE;
    }
    bool is_through = is_target && follow->state == CONFIRMED;
    g_hash_table_remove(follows->threads, GINT_TO_POINTER(thread));
    return is_through ? EROFS : 0;
}
