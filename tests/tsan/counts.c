/*
 * Atomic reference counts: every holder's work comes before the destructor, and holders are not
 * ordered among themselves. GLib does not say which reference is the last, so they are counted
 * here.
 */
#include "wrap.h"

#include <stdbool.h>

extern __typeof__(g_mutex_lock) lock_unseen __asm__("__real_g_mutex_lock");
extern __typeof__(g_mutex_unlock) unlock_unseen __asm__("__real_g_mutex_unlock");

static GMutex lock;
static GHashTable *extra; /* For each object, its references beyond the first. */

/* Returns how many extra references there were. Needs the lock. */
static size_t count(void *object, bool is_taken)
{
    if (!extra)
        extra = g_hash_table_new(NULL, NULL);
    size_t before = GPOINTER_TO_SIZE(g_hash_table_lookup(extra, object));
    if (is_taken || before > 1)
        g_hash_table_insert(extra, object, GSIZE_TO_POINTER(is_taken ? before + 1 : before - 1));
    else
        g_hash_table_remove(extra, object);
    return before;
}

static void take(void *object)
{
    lock_unseen(&lock);
    UNSEEN(count(object, true));
    unlock_unseen(&lock);
}

/* Returns true for the last reference, which is left to the caller. Drops any other. */
static bool is_last(void *object, GDestroyNotify drop)
{
    if (!object)
        return true;
    /* The object's own address may be that of a mutex or an atomic, which has its own history. */
    void *token = (char *)object + 1;
    size_t others;
    lock_unseen(&lock);
    UNSEEN(others = count(object, false));
    if (others) {
        __tsan_release(token);
        drop(object);
    } else {
        __tsan_acquire(token);
    }
    unlock_unseen(&lock);
    return others == 0;
}

#define COUNTED(Pointer, ref, unref)                                                               \
    WRAP(Pointer, ref, Pointer object)                                                             \
    {                                                                                              \
        Pointer same = REAL(ref)(object);                                                          \
        take(object);                                                                              \
        return same;                                                                               \
    }                                                                                              \
    WRAP(void, unref, Pointer object)                                                              \
    {                                                                                              \
        if (is_last(object, (GDestroyNotify)REAL(unref)))                                          \
            REAL(unref)(object);                                                                   \
    }

COUNTED(void *, g_atomic_rc_box_acquire, g_atomic_rc_box_release)
COUNTED(char *, g_ref_string_acquire, g_ref_string_release)
COUNTED(GBytes *, g_bytes_ref, g_bytes_unref)
COUNTED(GArray *, g_array_ref, g_array_unref)
COUNTED(GPtrArray *, g_ptr_array_ref, g_ptr_array_unref)
COUNTED(GHashTable *, g_hash_table_ref, g_hash_table_unref)

WRAP(void, g_atomic_rc_box_release_full, void *box, GDestroyNotify clear)
{
    if (is_last(box, REAL(g_atomic_rc_box_release)))
        REAL(g_atomic_rc_box_release_full)(box, clear);
}

WRAP(gboolean, g_atomic_ref_count_dec, gatomicrefcount *references)
{
    __tsan_release(references);
    if (!REAL(g_atomic_ref_count_dec)(references))
        return FALSE;
    __tsan_acquire(references);
    return TRUE;
}
