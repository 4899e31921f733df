/*
 * Mistakes that the sanitizer must still report with the wrappers in place. The argument names one;
 * with none, the names are printed. Each runs on two threads of a pool, one after the other, with
 * an order that the sanitizer cannot see.
 */
#include <glib.h>
#include <stdatomic.h>
#include <stdio.h>

static GMutex locks[2];
static GHashTable *table;
static int *box, counter;
static atomic_int started, finished;

static void wrong_lock(int turn)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&locks[turn]);
    counter++;
}

static void unlocked_table(int turn)
{
    if (turn == 0)
        g_hash_table_add(table, &counter);
    else
        g_hash_table_contains(table, &counter);
}

static void shared_box(G_GNUC_UNUSED int turn)
{
    g_atomic_rc_box_release(g_atomic_rc_box_acquire(box));
    ++*box;
    g_atomic_rc_box_release(g_atomic_rc_box_acquire(box));
}

static void shared_name(G_GNUC_UNUSED int turn)
{
    g_intern_string("before");
    counter++;
    g_intern_string("after");
}

static void lock_order(int turn)
{
    g_autoptr(GMutexLocker) outer = g_mutex_locker_new(&locks[turn]);
    g_autoptr(GMutexLocker) inner = g_mutex_locker_new(&locks[1 - turn]);
}

static const struct {
    const char *name;
    void (*make)(int turn);
} mistakes[] = {
    {"wrong-lock", wrong_lock},   {"unlocked-table", unlocked_table}, {"shared-box", shared_box},
    {"shared-name", shared_name}, {"lock-order", lock_order},
};

static void await(atomic_int *count, int least)
{
    while (atomic_load_explicit(count, memory_order_relaxed) < least)
        g_usleep(1000);
}

static void take_turn(G_GNUC_UNUSED void *task, void *mistake)
{
    int turn = atomic_fetch_add_explicit(&started, 1, memory_order_relaxed);
    await(&started, 2);
    await(&finished, turn);
    mistakes[GPOINTER_TO_SIZE(mistake)].make(turn);
    atomic_fetch_add_explicit(&finished, 1, memory_order_relaxed);
}

int main(int argc, char **argv)
{
    table = g_hash_table_new(NULL, NULL);
    box = g_atomic_rc_box_new0(int);
    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++) {
        if (argc < 2) {
            puts(mistakes[i].name);
        } else if (g_str_equal(argv[1], mistakes[i].name)) {
            GThreadPool *pool = g_thread_pool_new(take_turn, GSIZE_TO_POINTER(i), 2, FALSE, NULL);
            g_thread_pool_push(pool, pool, NULL);
            g_thread_pool_push(pool, pool, NULL);
            g_thread_pool_free(pool, FALSE, TRUE);
        }
    }
    return 0;
}
